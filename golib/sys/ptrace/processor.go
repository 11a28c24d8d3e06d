package ptrace

import (
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// processors counts the tracers that keep to each processor.
var processors struct {
	sync.Mutex
	tracers map[int]int
}

// KeepTogether holds the tracer, and the parked processes that it grabs, to one processor until part is called.
// A trip is then two context switches, where waking another processor from idle costs several times that.
// Tasks made meanwhile inherit the restriction, so the caller must set their affinity.
func (tr *Tracer) KeepTogether() (part func()) {
	var allowed, one unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil {
		return func() {}
	}
	chosen := chooseProcessor(&allowed)
	one.Set(chosen)
	_ = unix.SchedSetaffinity(0, &one)
	tr.together, tr.apart = &one, allowed
	return func() {
		tr.together = nil
		_ = unix.SchedSetaffinity(0, &allowed)
		processors.Lock()
		defer processors.Unlock()
		processors.tracers[chosen]--
	}
}

// chooseProcessor takes the present one, unless another has fewer tracers.
func chooseProcessor(allowed *unix.CPUSet) int {
	var present uint32
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&present)), 0, 0)
	processors.Lock()
	defer processors.Unlock()
	if processors.tracers == nil {
		processors.tracers = map[int]int{}
	}
	chosen := int(present)
	for cpu := 0; cpu < 64*len(allowed) && processors.tracers[chosen] > 0; cpu++ {
		if allowed.IsSet(cpu) && processors.tracers[cpu] < processors.tracers[chosen] {
			chosen = cpu
		}
	}
	processors.tracers[chosen]++
	return chosen
}

// Join moves a task that is not the workload's to the tracer's processor, if it keeps to one, until it is let go.
func (tr *Tracer) Join(id int) {
	if tr.together != nil {
		_ = unix.SchedSetaffinity(id, tr.together)
	}
}

// leave undoes Join, for the task and for one that has inherited it.
func (t *Task) leave() {
	if t.tracer.apart != (unix.CPUSet{}) {
		_ = unix.SchedSetaffinity(t.ID, &t.tracer.apart)
	}
}
