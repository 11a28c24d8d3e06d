package procsd

import (
	"errors"

	"deltabox/golib/driver"
	"deltabox/golib/procs/cgroup"
	"deltabox/golib/procs/limits"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/procs/task"
	"deltabox/golib/sys/ptrace"
)

// confine holds a generation that has not run yet to the sandbox's limits.
func (box *sandbox) confine(tracer *ptrace.Tracer, g *generation, restored ...*task.Rebuilt) error {
	if box.limits.CanBeExceeded() {
		if err := box.watch(tracer, g); err != nil {
			return err
		}
	}
	// This comes last, since a restore's tracer gives init its own affinity whenever it lets go of it.
	return g.holdToProcessors(box.limits.Processors, restored)
}

func (box *sandbox) watch(tracer *ptrace.Tracer, g *generation) (err error) {
	subject := limits.Config{Limits: box.limits, Exceeded: &box.exceeded, Files: g.mounts, Sandbox: &box.mu, Warn: g.warn, Kill: g.killFor}
	if box.limits.Memory > 0 || box.limits.PIDs > 0 {
		if subject.Home, subject.NoHome = g.service.cgroupHome(); errors.Is(subject.NoHome, cgroup.ErrNamed) {
			return subject.NoHome
		}
	}
	init, err := g.init.Grab(tracer)
	if err != nil {
		return err
	}
	defer g.releaseInit(init)
	if g.limits, err = limits.Start(subject, init); err != nil {
		return err
	}
	for host, a := range g.anchors.all {
		err = errors.Join(err, g.limits.Add(host, a.PID))
	}
	return err
}

// exceeded follows the wake of a spare with limits too, and then says why that failed.
func (s *Service) exceeded(request procsrpc.ExceededRequest) (driver.Exceeded, error) {
	box, known := s.sandboxes.get(request.Generation)
	if !known {
		return driver.Exceeded{}, errClosed
	}
	box.mu.Lock()
	defer box.mu.Unlock()
	switch {
	case box.refusal != nil:
		return driver.Exceeded{}, box.refusal
	case box.current == nil:
		return driver.Exceeded{}, errClosed
	case request.Refresh:
		box.current.limits.Refresh()
	}
	return box.exceeded.Load(), nil
}

func (s *Service) holding(request procsrpc.HoldingRequest) (driver.Holding, error) {
	box, known := s.sandboxes.get(request.Generation)
	if !known {
		return driver.Holding{}, errClosed
	}
	box.mu.Lock()
	defer box.mu.Unlock()
	if box.current == nil {
		return driver.Holding{}, errClosed
	}
	return limits.Holding(box.current.init.PID, request.Resource), nil
}
