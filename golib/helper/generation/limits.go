package generation

import (
	"errors"

	"deltabox/golib/driver"
	"deltabox/golib/helper/cgroup"
	"deltabox/golib/helper/guard"
	"deltabox/golib/helper/ptrace"
	"deltabox/golib/procdriver/protocol"
)

// confine holds a generation that has not run yet to the sandbox's limits.
func (box *sandbox) confine(tracer *ptrace.Tracer, g *generation) (err error) {
	if box.limits == (driver.Limits{}) {
		return nil
	}
	subject := guard.Subject{Limits: box.limits, Record: &box.breaches, Files: g.stage, Turn: &box.mu}
	if box.limits.Memory > 0 || box.limits.Tasks > 0 {
		if subject.Home, subject.NoHome = g.service.cgroupHome(); errors.Is(subject.NoHome, cgroup.ErrNamed) {
			return subject.NoHome
		}
	}
	init, err := g.init.Grab(tracer)
	if err != nil {
		return err
	}
	defer g.releaseInit(init)
	if g.guard, err = guard.Start(subject, init); err != nil {
		return err
	}
	for host, a := range g.anchors.all {
		err = errors.Join(err, g.guard.Admit(host, a.PID))
	}
	return err
}

// breaches follows the wake of a spare with limits too, and then says why that failed.
func (s *Service) breaches(request protocol.BreachesRequest) (driver.Breaches, error) {
	box, known := s.sandboxes.get(request.Generation)
	if !known {
		return driver.Breaches{}, errClosed
	}
	box.mu.Lock()
	defer box.mu.Unlock()
	switch {
	case box.refusal != nil:
		return driver.Breaches{}, box.refusal
	case box.current == nil:
		return driver.Breaches{}, errClosed
	case request.Refresh:
		box.current.guard.Refresh()
	}
	return box.breaches.Breaches(), nil
}
