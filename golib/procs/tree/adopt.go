package tree

import (
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ptrace"
)

// HandOver lets go of every task for the length of another tracer's work, during which none runs the workload's code.
// The processes must have the stub. If it gives false, some task is lost, and the generation must be killed.
func (paused *Paused) HandOver(work func()) (whole bool) {
	tasks := []*ptrace.Task{paused.Init}
	for _, p := range paused.Processes {
		tasks = append(tasks, p.Tasks...)
	}
	// It fails only for a task that has been killed, which the other tracer finds out.
	for _, t := range tasks {
		_ = t.HandOver()
	}
	work()
	whole = true
	for _, t := range tasks {
		whole = t.TakeBack() == nil && whole
	}
	for _, p := range paused.Processes {
		whole = whole && (p.JobStop == 0 || p.dropStop() == nil)
	}
	return whole
}

// dropStop takes away the signal with which a tracer has stopped a job again that had never been continued.
func (p *Stopped) dropStop() error {
	var b ptrace.Batch
	set := uint64(1) << (p.JobStop - 1)
	b.Try(unix.SYS_RT_SIGTIMEDWAIT, ptrace.Put(&b, &set), 0, b.Reserve(16), 8)
	err := p.Leader().Run(&b)
	p.Leader().OwedStop = false
	return err
}

// Find gives the process with a PID, or nil.
func (paused *Paused) Find(pid int) *Stopped {
	if at := slices.IndexFunc(paused.Processes, func(p *Stopped) bool { return p.PID == pid }); at >= 0 {
		return paused.Processes[at]
	}
	return nil
}

// Lacks gives the first of the members that has another place in the tree, or none. Stops do not count.
func (paused *Paused) Lacks(members []Member) (Member, bool) {
	const coreDumped = 0x80
	for _, m := range members {
		m.JobStop, m.StopUnseen, m.Status = 0, false, m.Status&^coreDumped
		if p := paused.Find(m.PID); p == nil || p.Member != m {
			return m, true
		}
	}
	return Member{}, false
}

// StopJobs stops the stopped jobs, in a tree whose processes have all their threads.
func (paused *Paused) StopJobs(members []Member) error {
	for _, m := range members {
		if m.JobStop == 0 {
			continue
		}
		p := paused.Find(m.PID)
		if err := p.Leader().StopAsJob(m.JobStop); err != nil {
			return err
		}
		// The stop is whole, and the parent is told, once each thread has met it.
		for _, t := range p.Tasks[1:] {
			if _, err := t.Do("stop a thread", unix.SYS_GETPID); err != nil {
				return err
			}
		}
		if parent := paused.Find(m.Parent); parent != nil && !m.StopUnseen {
			if _, err := parent.Leader().Do("see a child's stop", unix.SYS_WAIT4, m.PID, 0, unix.WUNTRACED|unix.WNOHANG); err != nil {
				return err
			}
		}
	}
	return nil
}
