package procsd

import (
	"errors"
	"time"

	"deltabox/golib/log"
	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/parked"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/vault/blocks"
)

// wakeTime is ample for the engine to wake a restore that it has asked for.
const wakeTime = 250 * time.Millisecond

// seed is the start of a template, which a lazy restore leaves so that the two share their pages.
type seed struct {
	*parked.Process
	*memory.Seed
}

// forkSeed takes a stopped process whose twins are full. After a failure the template is read in the usual way.
func (r *restore) forkSeed(m *loan, leader *ptrace.Task) (err error) {
	g := r.generation
	a := g.anchorOf(leader.ID)
	if a == nil || m.template.pid() != 0 {
		return nil
	}
	defer log.Step(r.ctx, "restore.seed")(&err)
	held, task, err := a.Fork(r.tracer, 0)
	if err != nil {
		return err
	}
	made, err := m.Seed(task)
	// It has its anchor's adjustment, which is the workload's.
	if err = errors.Join(err, procfs.Write(held.PID, "oom_score_adj", g.service.oomAdjustment), g.limits.RemoveTemplate(held.PID)); err != nil {
		held.Abandon(task)
		return err
	}
	if err := held.Park(task); err != nil {
		held.Kill()
		return err
	}
	if !m.seed.CompareAndSwap(nil, &seed{held, made}) {
		g.service.background.start(held.Kill)
	}
	return nil
}

// growSeed waits for the restore that has the memory, if it runs, and makes a template of its seed. It gives nil if it cannot.
func (m *lazyMemory) growSeed(r *blocks.Reader, tracer *ptrace.Tracer) *parked.Process {
	if l := m.loan.Load(); l != nil && m.seed.Load() == nil {
		select {
		case <-l.ended:
		case <-time.After(wakeTime):
			if l.filling.running.Load() {
				<-l.ended
			}
		}
	}
	s := m.seed.Swap(nil)
	if s == nil {
		return nil
	}
	task, err := s.Grab(tracer)
	if err != nil {
		s.Kill()
		return nil
	}
	if blocks.CatchFaults(func() error { return s.Grow(r, task) }) != nil {
		s.Abandon(task)
		return nil
	}
	if s.Park(task) != nil {
		s.Kill()
		return nil
	}
	return s.Process
}
