package task

import (
	"fmt"
	"slices"

	"deltabox/golib/helper/procfs"
	"deltabox/golib/helper/ptrace"
)

// AdoptThreads is MakeThreads for a new, privileged process that has its threads already.
func (p *Process) AdoptThreads(live *Live) (*Rebuilt, error) {
	r := &Rebuilt{record: p}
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

// Renew is for the recorded threads themselves, once another tracer has had them. Its code returns
// through sigreturn, which makes the kernel forget how to go on with a timed wait.
func (w Waits) Renew(live *Live) error {
	for _, task := range live.Tasks {
		if s := w.sleepOf(task); s != nil {
			if err := w.resume(task, s); err != nil {
				return err
			}
		}
	}
	return nil
}
