// Package task records and restores what the kernel keeps for a process and its threads, apart from
// memory, descriptors and the place in the process tree.
package task

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/creds"
	"deltabox/golib/procs/refusal"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// Live is a stopped process.
type Live struct {
	refusal.Subject
	// Tasks has the leader first. Statuses has each one's status file.
	Tasks    []*ptrace.Task
	Statuses []procfs.Fields
}

// Leader is the thread whose number is the process's.
func (l *Live) Leader() *ptrace.Task { return l.Tasks[0] }

// IDs gives the numbers of Tasks.
func (l *Live) IDs() []int {
	ids := make([]int, len(l.Tasks))
	for i, t := range l.Tasks {
		ids[i] = t.ID
	}
	return ids
}

// Process is the record of a process.
type Process struct {
	threads []thread            `stored:"threads"`
	actions [64]signalAction    `stored:"actions"`
	pending []ptrace.SignalInfo `stored:"pending"`
	timers  timers              `stored:"timers"`
	limits  [16]unix.Rlimit     `stored:"limits"`
	// emulated is nil unless one of the limits is a key to it.
	emulated *creds.Set `stored:"emulated"`

	umask          int    `stored:"umask"`
	dumpable       int    `stored:"dumpable"`
	hugePagesOff   int    `stored:"hugePagesOff"`
	subreaper      bool   `stored:"subreaper"`
	barriers       int    `stored:"barriers"`
	writeExecute   int    `stored:"writeExecute"`
	vectorFeatures int    `stored:"vectorFeatures"`
	oomAdjustment  string `stored:"oomAdjustment"`

	usage Usage `stored:"-"`
}

// signalAction is the kernel's struct sigaction: handler, flags, restorer and mask.
type signalAction [4]uint64

const getBarrierRegistrations = 1 << 9 // MEMBARRIER_CMD_GET_REGISTRATIONS

// ThreadCount is the number of threads.
func (p *Process) ThreadCount() int { return len(p.threads) }

// FileLimit is the soft RLIMIT_NOFILE.
func (p *Process) FileLimit() int { return int(p.limits[unix.RLIMIT_NOFILE].Cur) }

// UID is the user that the leader's file accesses are made as.
func (p *Process) UID() int { return p.threads[0].credentials.uids[3] }

// Capture records a stopped process that has the stub. filters is how many seccomp filters the zygote has.
func Capture(live *Live, waits Waits, filters int) (*Process, error) {
	p := &Process{threads: make([]thread, len(live.Tasks)), umask: int(live.Statuses[0].Number("Umask", 8))}
	p.usage.Threads = make([]CPU, len(live.Tasks))
	for i, task := range live.Tasks {
		if err := p.threads[i].inspect(task, live.Statuses[i], waits); err != nil {
			return nil, err
		}
	}
	if err := p.inspect(live); err != nil {
		return nil, err
	}
	// A timer that fired between reading it and reading the signals would fire twice in a restore.
	for before := -1; ; {
		after, err := p.readPending(live)
		if err != nil {
			return nil, err
		}
		if after == before {
			break
		}
		if err := p.ask(live, before < 0); err != nil {
			return nil, err
		}
		before = after
	}
	return p, p.check(live, filters)
}

func (p *Process) inspect(live *Live) (err error) {
	pid := live.Leader().ID
	if p.oomAdjustment, err = procfs.Read(pid, "oom_score_adj"); err != nil {
		return err
	}
	return p.timers.list(pid, func(host int) int {
		if i := slices.IndexFunc(live.Tasks, func(t *ptrace.Task) bool { return t.ID == host }); i >= 0 {
			return p.threads[i].id
		}
		return 0
	})
}

func (p *Process) readPending(live *Live) (count int, err error) {
	if p.pending, err = live.Leader().PendingSignals(true); err != nil {
		return 0, err
	}
	for i, task := range live.Tasks {
		if p.threads[i].pending, err = task.PendingSignals(false); err != nil {
			return 0, err
		}
		count += len(p.threads[i].pending)
	}
	return count + len(p.pending), nil
}

// ask runs the calls that read the timers and, if all, everything else that only the process can read.
func (p *Process) ask(live *Live, all bool) error {
	err := ptrace.RunEach(live.Tasks, func(i int, b *ptrace.Batch) func() {
		const threadCalls, leaderCalls = 10, 100
		var collectors []func()
		if i == 0 {
			b.Grow(leaderCalls + threadCalls)
			collectors = append(collectors, p.timers.ask(b))
		}
		if all {
			b.Grow(threadCalls)
			collectors = append(collectors, p.threads[i].ask(b), askUsage(b, unix.RUSAGE_THREAD, &p.usage.Threads[i]))
		}
		if all && i == 0 {
			collectors = append(collectors, p.askLeader(b),
				askUsage(b, unix.RUSAGE_SELF, &p.usage.Process), askUsage(b, unix.RUSAGE_CHILDREN, &p.usage.Children))
		}
		return func() {
			for _, collect := range collectors {
				collect()
			}
		}
	})
	if err != nil {
		return fmt.Errorf("read the state of %s: %w", live, err)
	}
	return nil
}

func (p *Process) askLeader(b *ptrace.Batch) (collect func()) {
	actions, limits := ptrace.Put(b, &p.actions), ptrace.Put(b, &p.limits)
	for i := range p.actions {
		b.Call("read a signal's action", unix.SYS_RT_SIGACTION, i+1, 0, actions+32*i, 8)
	}
	for resource := range p.limits {
		b.Call("read a limit", unix.SYS_GETRLIMIT, resource, limits+16*resource)
	}
	subreaper, features := b.Reserve(8), b.Reserve(8)
	b.Call("read the subreaper flag", unix.SYS_PRCTL, unix.PR_GET_CHILD_SUBREAPER, subreaper)
	dumpable := b.Call("read the dumpable flag", unix.SYS_PRCTL, unix.PR_GET_DUMPABLE)
	// Older kernels lack these, and then no process has set them.
	b.Try(unix.SYS_ARCH_PRCTL, getVectorPermission, features)
	hugePagesOff, writeExecute := b.Try(unix.SYS_PRCTL, unix.PR_GET_THP_DISABLE), b.Try(unix.SYS_PRCTL, unix.PR_GET_MDWE)
	barriers := b.Try(unix.SYS_MEMBARRIER, getBarrierRegistrations)
	return func() {
		p.actions, p.limits = ptrace.Get[[64]signalAction](b, actions), ptrace.Get[[16]unix.Rlimit](b, limits)
		p.emulated = creds.Find(p.limits[creds.Limit].Cur)
		p.subreaper, p.vectorFeatures = ptrace.Get[int](b, subreaper) != 0, ptrace.Get[int](b, features)
		p.dumpable, p.barriers = b.Result(dumpable), b.Result(barriers)
		p.hugePagesOff, p.writeExecute = max(b.Result(hugePagesOff), 0), max(b.Result(writeExecute), 0)
	}
}

// check refuses what the record cannot hold.
func (p *Process) check(live *Live, filters int) error {
	for i, task := range live.Tasks {
		status, t := live.Statuses[i], &p.threads[i]
		if task.OwedStop {
			return refusal.Transient(live.Refuse("a SIGSTOP on its way"))
		}
		if int(status.Number("Seccomp_filters", 10)) != filters+t.filter.Depth() {
			return live.Refuse("a seccomp filter that DeltaBox did not see being added, in thread %d", t.id)
		}
		if strings.Contains(status.Text("x86_Thread_features"), "shstk") {
			return live.Refuse("a shadow stack, in thread %d", t.id)
		}
		// A signal that the kernel had no room to queue shows only in the status.
		t.pending = withUnqueued(t.pending, status.Number("SigPnd", 16))
		if i == 0 {
			p.pending = withUnqueued(p.pending, status.Number("ShdPnd", 16))
			continue
		}
		for _, resource := range []procfs.Resource{procfs.FileTable, procfs.Directories} {
			if shared, err := resource.Shared(live.Leader().ID, task.ID); err != nil {
				return err
			} else if !shared {
				return live.Refuse("thread %d, which has its own descriptor table or working directory", t.id)
			}
		}
	}
	return nil
}

func withUnqueued(queued []ptrace.SignalInfo, pending uint64) []ptrace.SignalInfo {
	for _, info := range queued {
		pending &^= 1 << (info.Signal - 1)
	}
	for signal := int32(1); pending != 0; signal, pending = signal+1, pending>>1 {
		if pending&1 != 0 {
			queued = append(queued, ptrace.SignalInfo{Signal: signal})
		}
	}
	return queued
}
