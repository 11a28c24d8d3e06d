package task

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/refusal"
	"deltabox/golib/procs/seccomp"
	"deltabox/golib/sys/ids"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// thread is what belongs to one thread.
type thread struct {
	id        int                 `stored:"id"`
	registers unix.PtraceRegs     `stored:"registers"`
	extended  []byte              `stored:"extended"`
	mask      uint64              `stored:"mask"`
	pending   []ptrace.SignalInfo `stored:"pending"`
	sleep     *sleep              `stored:"sleep"`

	name        [16]byte     `stored:"name"`
	stack       signalStack  `stored:"stack"`
	clearTID    int          `stored:"clearTID"`
	robustHead  int          `stored:"robustHead"`
	robustSize  int          `stored:"robustSize"`
	rseq        ptrace.Rseq  `stored:"rseq"`
	deathSignal int          `stored:"deathSignal"`
	timerSlack  int          `stored:"timerSlack"`
	personality int          `stored:"personality"`
	schedule    schedule     `stored:"schedule"`
	credentials credentials  `stored:"credentials"`
	filter      *seccomp.Own `stored:"filter"`
	// mayGain is the reverse of no_new_privs.
	mayGain bool `stored:"mayGain"`
}

// signalStack is stack_t.
type signalStack struct {
	Address int `stored:"Address"`
	Flags   int `stored:"Flags"`
	Size    int `stored:"Size"`
}

const stackDisabled = 2 // SS_DISABLE

// schedule is how a thread is scheduled.
type schedule struct {
	attributes unix.SchedAttr `stored:"attributes"`
	affinity   unix.CPUSet    `stored:"affinity"`
	ioPriority uintptr        `stored:"ioPriority"`
}

const ioPriorityOfProcess = 1

func scheduleOf(id int) (s schedule, err error) {
	attributes, err := unix.SchedGetAttr(id, 0)
	if err != nil {
		return s, err
	}
	s.attributes = *attributes
	s.ioPriority, _, _ = unix.RawSyscall(unix.SYS_IOPRIO_GET, ioPriorityOfProcess, uintptr(id), 0)
	return s, unix.SchedGetaffinity(id, &s.affinity)
}

// prioritize must come before the thread changes its user: only the host's root may set another user's priorities.
func (s *schedule) prioritize(id int, present *schedule) error {
	if s.ioPriority != present.ioPriority {
		_, _, _ = unix.RawSyscall(unix.SYS_IOPRIO_SET, ioPriorityOfProcess, uintptr(id), s.ioPriority)
	}
	if s.attributes == present.attributes {
		return nil
	}
	attributes := s.attributes
	return unix.SchedSetAttr(id, &attributes, 0)
}

// place ends the affinity that a new thread has from its tracer. If the recorded processors have gone, it gets the zygote's.
func (s *schedule) place(id int, present *schedule) error {
	if unix.SchedSetaffinity(id, &s.affinity) == nil {
		return nil
	}
	return unix.SchedSetaffinity(id, &present.affinity)
}

// inspect reads what can be read from outside.
func (t *thread) inspect(task *ptrace.Task, status procfs.Fields, waits Waits) (err error) {
	t.id, t.mask, t.credentials, t.sleep = status.Inner("NSpid"), task.Mask, credentialsOf(status), waits.sleepOf(task)
	t.registers, t.mayGain = task.Registers, status.Number("NoNewPrivs", 10) == 0
	if t.rseq, err = task.Rseq(); err != nil {
		return err
	}
	if t.extended, err = task.ExtendedState(); err != nil {
		return err
	}
	if t.schedule, err = scheduleOf(task.ID); err != nil {
		return fmt.Errorf("read the scheduling of thread %d: %w", t.id, err)
	}
	return nil
}

// LeaveCriticalSections does for each thread's restartable sequence what the kernel would on a preemption.
// It must come after the whole generation has stopped, and before any batch: the kernel forgets a
// sequence when the thread runs the stub, and one that covered the stub would divert it to the workload's code.
func (l *Live) LeaveCriticalSections() error {
	for _, task := range l.Tasks {
		rseq, err := task.Rseq()
		if err != nil {
			return err
		}
		if rseq.Address != 0 && leaveCriticalSection(task, int(rseq.Address)) != nil {
			return refusal.Transient(l.Refuse("a restartable-sequence area at %#x that cannot be used", rseq.Address))
		}
	}
	return nil
}

func leaveCriticalSection(task *ptrace.Task, area int) error {
	const sectionOffset = 8
	if area < ptrace.DataEnd {
		return ptrace.ErrStubTaken
	}
	var address int
	if err := task.ReadMemory(area+sectionOffset, ptrace.Bytes(&address)); err != nil || address == 0 {
		return err
	}
	var section struct{ version, start, length, abort uint64 }
	if task.ReadMemory(address, ptrace.Bytes(&section)) == nil && task.Registers.Rip-section.start < section.length {
		task.Registers.Rip = section.abort
	}
	return task.WriteMemory(area+sectionOffset, make([]byte, 8))
}

// ask adds the calls that read the rest. The function that it returns takes the answers.
func (t *thread) ask(b *ptrace.Batch) (collect func()) {
	name, stack, clearTID := b.Reserve(len(t.name)), b.Reserve(int(unsafe.Sizeof(t.stack))), b.Reserve(8)
	robust, deathSignal := b.Reserve(16), b.Reserve(8)
	b.Call("read the name", unix.SYS_PRCTL, unix.PR_GET_NAME, name)
	b.Call("read the signal stack", unix.SYS_SIGALTSTACK, 0, stack)
	b.Call("read the clear-TID address", unix.SYS_PRCTL, unix.PR_GET_TID_ADDRESS, clearTID)
	b.Call("read the robust list", unix.SYS_GET_ROBUST_LIST, 0, robust, robust+8)
	b.Call("read the parent-death signal", unix.SYS_PRCTL, unix.PR_GET_PDEATHSIG, deathSignal)
	slack := b.Call("read the timer slack", unix.SYS_PRCTL, unix.PR_GET_TIMERSLACK)
	secureBits := b.Call("read the secure bits", unix.SYS_PRCTL, unix.PR_GET_SECUREBITS)
	personality := b.Call("read the personality", unix.SYS_PERSONALITY, 0xffffffff)
	filter := seccomp.Query(b)
	return func() {
		t.name, t.stack, t.clearTID = ptrace.Get[[16]byte](b, name), ptrace.Get[signalStack](b, stack), ptrace.Get[int](b, clearTID)
		t.robustHead, t.robustSize = ptrace.Get[int](b, robust), ptrace.Get[int](b, robust+8)
		t.deathSignal, t.timerSlack, t.personality = ptrace.Get[int](b, deathSignal), b.Result(slack), b.Result(personality)
		t.credentials.secureBits, t.filter = b.Result(secureBits), seccomp.Identify(b.Result(filter))
	}
}

// become adds the calls that make a new thread this one. It has no capability of the helper's afterwards.
func (t *thread) become(b *ptrace.Batch, pid int, groups []int, bounding uint64, filter *seccomp.Own) {
	b.Call("set the name", unix.SYS_PRCTL, unix.PR_SET_NAME, ptrace.Put(b, &t.name))
	if t.stack.Flags&stackDisabled == 0 {
		b.Call("set the signal stack", unix.SYS_SIGALTSTACK, ptrace.Put(b, &t.stack), 0)
	}
	b.Try(unix.SYS_SET_TID_ADDRESS, t.clearTID)
	b.Call("set the robust list", unix.SYS_SET_ROBUST_LIST, t.robustHead, t.robustSize)
	if t.rseq.Address != 0 {
		b.Call("register restartable sequences", unix.SYS_RSEQ, int(t.rseq.Address), int(t.rseq.Size), 0, int(t.rseq.Signature))
	}
	b.Try(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, t.timerSlack)
	b.Call("set the personality", unix.SYS_PERSONALITY, t.personality)
	// Only the thread itself may queue a signal that claims to come from the kernel.
	for i := range t.pending {
		b.Call("queue a signal", unix.SYS_RT_TGSIGQUEUEINFO, pid, t.id, int(t.pending[i].Signal), ptrace.Put(b, &t.pending[i]))
	}
	t.filter.Install(b, filter)
	if !t.mayGain && ids.Many() { // otherwise every task has it from the start
		b.Call("set no_new_privs", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	}
	t.credentials.assume(b, groups, bounding)
	if t.deathSignal != 0 { // a change of credentials clears it
		b.Call("set the parent-death signal", unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, t.deathSignal)
	}
}
