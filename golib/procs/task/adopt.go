package task

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// AdoptThreads is MakeThreads for a new, privileged process that has its threads already.
func (p *Process) AdoptThreads(live *Live) (*Rebuilt, error) {
	r := &Rebuilt{record: p, bounding: everything()}
	for i := range p.threads {
		at := slices.IndexFunc(live.Statuses, func(status procfs.Fields) bool { return status.Inner("NSpid") == p.threads[i].id })
		if at < 0 || len(live.Tasks) != len(p.threads) {
			return nil, fmt.Errorf("%s has other threads than it had", live)
		}
		r.Tasks = append(r.Tasks, live.Tasks[at])
	}
	var b ptrace.Batch
	p.sharedFilter().InstallInAll(&b)
	return r, live.Leader().Run(&b)
}

// Renew repairs the recorded threads themselves, once CRIU has had them.
func (p *Process) Renew(live *Live, waits Waits) error {
	// Its code ends at a breakpoint, and the kernel resets the action of a blocked signal that it must force.
	var b ptrace.Batch
	b.Call("set SIGTRAP's action", unix.SYS_RT_SIGACTION, int(unix.SIGTRAP), ptrace.Put(&b, &p.actions[unix.SIGTRAP-1]), 0, 8)
	if err := live.Leader().Run(&b); err != nil {
		return err
	}
	// It returns through sigreturn, which makes the kernel forget how to go on with a timed wait.
	for _, task := range live.Tasks {
		if s := waits.sleepOf(task); s != nil {
			if err := waits.resume(task, s); err != nil {
				return err
			}
		}
	}
	return nil
}
