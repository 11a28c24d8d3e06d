package task

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/seccomp"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/sys/quota"
)

// Defaults is what a workload's process starts with.
type Defaults struct {
	groups        []int    `stored:"groups"`
	schedule      schedule `stored:"schedule"`
	oomAdjustment string   `stored:"oomAdjustment"`
	// shares are of the quotas that the kernel keeps for all of a user's programs together.
	shares quota.Shares `stored:"-"`
}

// firstToBeKilled is the oom_score_adj at which a process outscores any that has 0, whatever their sizes.
const firstToBeKilled = "1000\n"

// DefaultsOf reads those that come from the zygote.
func DefaultsOf(zygote int, shares quota.Shares) (*Defaults, error) {
	status, err := procfs.ReadFields(zygote, "status")
	if err != nil {
		return nil, err
	}
	d := &Defaults{groups: status.Integers("Groups"), oomAdjustment: firstToBeKilled, shares: shares}
	if d.schedule, err = scheduleOf(zygote); err != nil {
		return nil, fmt.Errorf("read the default scheduling: %w", err)
	}
	return d, nil
}

// Give makes a new process a workload's, once b has run. The kernel gives the adjustment to its anchor too, as they share memory.
func (d *Defaults) Give(process *ptrace.Task, b *ptrace.Batch) error {
	for resource, share := range d.shares.ForCommand() {
		b.Call("set a limit", unix.SYS_SETRLIMIT, resource, ptrace.Put(b, &unix.Rlimit{Cur: share, Max: share}))
	}
	return procfs.Write(process.ID, "oom_score_adj", d.oomAdjustment)
}

// Rebuilt is a new process on its way to being a recorded one.
type Rebuilt struct {
	record *Process
	// Tasks has the leader first.
	Tasks []*ptrace.Task
	// bounding is the bounding set that they all have before Finish.
	bounding uint64
}

// MakeThreads gives a new, privileged process its other threads. It has no descriptor yet, and will have none above highest.
func (p *Process) MakeThreads(leader *ptrace.Task, highest int) (*Rebuilt, error) {
	const flags = unix.CLONE_VM | unix.CLONE_FS | unix.CLONE_FILES | unix.CLONE_SIGHAND | unix.CLONE_THREAD | unix.CLONE_SYSVSEM
	var b ptrace.Batch
	if shared := p.sharedFilter(); shared != nil { // threads must share a filter for TSYNC to work later
		shared.Install(&b, nil)
	}
	r := &Rebuilt{record: p, Tasks: []*ptrace.Task{leader}, bounding: everything()}
	if len(p.threads) > 1 {
		growTable(&b, highest)
		r.bounding = p.sharedBounding() // each drop is a call, which this spares every thread
		narrowBounding(&b, everything(), r.bounding)
	}
	var calls []ptrace.Call
	for i := range p.threads[1:] {
		calls = append(calls, b.Clone("make a thread", flags, p.threads[i+1].id))
	}
	if err := leader.Run(&b); err != nil {
		return nil, err
	}
	for _, call := range calls {
		r.Tasks = append(r.Tasks, b.Child(call))
	}
	return r, nil
}

// growTable makes room for descriptors. Once threads share the table, each doubling waits for an RCU grace period.
func growTable(b *ptrace.Batch, highest int) {
	const firstSize = 64
	if highest >= firstSize {
		b.Try(unix.SYS_EVENTFD2, 0, 0)
		b.Try(unix.SYS_DUP3, 0, highest, 0)
		b.Try(unix.SYS_CLOSE_RANGE, 0, highest)
	}
}

// sharedBounding is the least bounding set from which each thread can reach its credentials.
func (p *Process) sharedBounding() (set uint64) {
	for i := range p.threads {
		set |= p.threads[i].credentials.bounding | p.threads[i].credentials.inheritable
	}
	return set & everything()
}

// sharedFilter is the newest seccomp filter that every thread has.
func (p *Process) sharedFilter() *seccomp.Own {
	shared := p.threads[0].filter
	for i := range p.threads {
		for other := p.threads[i].filter; other != shared; {
			if other.Depth() > shared.Depth() {
				other = other.Parent
			} else {
				shared = shared.Parent
			}
		}
	}
	return shared
}

// Finish restores everything but the passing of time, and takes the helper's capabilities away.
// b, which it runs in the leader, may already hold calls.
func (r *Rebuilt) Finish(b *ptrace.Batch, defaults *Defaults) error {
	p, leader := r.record, r.Tasks[0]
	if err := procfs.Write(leader.ID, "oom_score_adj", p.oomAdjustment); err != nil {
		return err
	}
	if err := r.allowTiles(); err != nil {
		return err
	}
	p.restoreShared(b)
	filter := p.sharedFilter()
	for i, task := range r.Tasks {
		t := &p.threads[i]
		b.Grow(16)
		t.become(b, p.threads[0].id, defaults.groups, r.bounding, filter)
		// Each change of credentials resets this.
		b.Call("set the dumpable flag", unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, p.dumpable&1)
		if i == len(r.Tasks)-1 {
			p.restoreLimits(b, defaults.shares)
		}
		err := errors.Join(t.schedule.prioritize(task.ID, &defaults.schedule), task.Run(b),
			t.schedule.place(task.ID, &defaults.schedule), task.SetExtendedState(t.extended))
		if err != nil {
			return fmt.Errorf("restore thread %d: %w", t.id, err)
		}
		task.Registers, task.Mask = t.registers, t.mask
		b = &ptrace.Batch{}
	}
	return nil
}

func (p *Process) restoreShared(b *ptrace.Batch) {
	// Building the tree sent SIGCHLDs. Choosing the default action, which ignores it, discards them.
	b.Call("discard SIGCHLD", unix.SYS_RT_SIGACTION, int(unix.SIGCHLD), b.Reserve(32), 0, 8)
	for i := range p.actions {
		if p.actions[i] != (signalAction{}) {
			b.Call("set a signal's action", unix.SYS_RT_SIGACTION, i+1, ptrace.Put(b, &p.actions[i]), 0, 8)
		}
	}
	for i := range p.pending {
		b.Call("queue a signal", unix.SYS_RT_SIGQUEUEINFO, p.threads[0].id, int(p.pending[i].Signal), ptrace.Put(b, &p.pending[i]))
	}
	p.timers.create(b)
	b.Try(unix.SYS_UMASK, p.umask)
	if p.subreaper {
		b.Call("become a subreaper", unix.SYS_PRCTL, unix.PR_SET_CHILD_SUBREAPER, 1)
	}
	if p.hugePagesOff != 0 {
		b.Call("turn huge pages off", unix.SYS_PRCTL, unix.PR_SET_THP_DISABLE, 1, p.hugePagesOff&^1)
	}
	if p.writeExecute != 0 {
		b.Call("forbid writable code", unix.SYS_PRCTL, unix.PR_SET_MDWE, p.writeExecute)
	}
	// Before Linux 6.3 registrations cannot be read. Registering costs only time, so make them all.
	const registrations = 1<<2 | 1<<4 | 1<<6 | 1<<8
	for command := 1; command <= registrations; command <<= 1 {
		if command&registrations != 0 && (p.barriers < 0 || p.barriers&command != 0) {
			b.Try(unix.SYS_MEMBARRIER, command)
		}
	}
}

// restoreLimits comes last, since the limits may be below what the process already has.
func (p *Process) restoreLimits(b *ptrace.Batch, shares quota.Shares) {
	within := p.limits
	shares.Fit(&within)
	limits := ptrace.Put(b, &within)
	for resource := range p.limits {
		b.Call("set a limit", unix.SYS_SETRLIMIT, resource, limits+16*resource)
	}
}

// StartClocks sets off the timers and the timed waits, just before the process runs.
func (r *Rebuilt) StartClocks(waits Waits) error {
	for i, task := range r.Tasks {
		if s := r.record.threads[i].sleep; s != nil {
			if err := waits.resume(task, s); err != nil {
				return err
			}
		}
	}
	var b ptrace.Batch
	r.record.timers.start(&b)
	return r.Tasks[0].Run(&b)
}
