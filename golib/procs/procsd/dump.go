package procsd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/fault/failpoint"
	"deltabox/golib/log"
	"deltabox/golib/procs/clock"
	"deltabox/golib/procs/criu"
	"deltabox/golib/procs/object"
	"deltabox/golib/procs/tree"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/wire"
)

// runCRIU is run for the other engine. The commit builds a restore and discards it, to prove that the dump restores.
func (c *capture) runCRIU() (err error) {
	c.generation.forgetTracked(nil) // CRIU cannot dump tracked memory
	if err := c.addProcesses(); err != nil {
		return err
	}
	if err := errors.Join(c.paused.Inspect(), c.readLastPID()); err != nil {
		return err
	}
	c.saved.members, c.scope.ForCRIU, c.staying = c.paused.Members(), true, true
	c.saved.unproven = true
	c.saved.files.Finish()
	if err := c.addObjects(); err != nil {
		return err
	}
	if err := c.recordTimes(); err != nil {
		return err
	}
	whole := true
	// With no path to repoint, this only keeps inotify from reporting the files that CRIU reads.
	err = object.Repoint(&c.scope, nil, nil, func() (err error) {
		whole, err = c.saved.objects.Withhold(&c.scope, func() (err error) {
			c.saved.dump, err = c.generation.dump(c.ctx, c.paused)
			return cmp.Or(err, failpoint.Check("criu-dump"))
		})
		return err
	})
	if !whole {
		c.paused.Init.Kill() // better dead than without their descriptors
		return err
	}
	// A poll that began again before its descriptors were back would end with POLLNVAL.
	for _, s := range c.sources {
		err = errors.Join(err, s.record.state.Renew(&s.Live, c.generation.waits))
	}
	return err
}

func (g *generation) dump(ctx context.Context, paused *tree.Paused) (_ dump, err error) {
	defer log.Step(ctx, "criu.dump")(&err)
	directory, err := g.service.files.NewScratch()
	if err != nil {
		return "", err
	}
	request := criu.Dump{Directory: directory, Init: g.init.PID}
	for _, p := range paused.Processes {
		if !p.Zombie {
			request.Processes = append(request.Processes, p.Host)
		}
	}
	if !paused.HandOver(func() { err = g.service.criu.Dump(request) }) {
		err = errors.Join(err, ptrace.ErrGone)
	}
	if err != nil {
		dump(directory).remove()
		return "", fmt.Errorf("cannot checkpoint: %w", err)
	}
	return dump(directory), nil
}

// probe says why an engine cannot work here.
func (s *Service) probe(engine driver.Engine) (wire.None, error) {
	if engine != driver.CRIU {
		return true, nil
	}
	if err := s.criuWorks(); err != nil {
		return false, fault.New(fault.HostUnsupported, `the engine "criu" cannot work here: %w`, err)
	}
	return true, nil
}

// tryCRIU dumps an empty generation, and restores it in another.
func (s *Service) tryCRIU(lazily bool) (err error) {
	ctx := context.Background()
	defer log.Step(ctx, "criu.probe", slog.Bool("lazily", lazily))(&err)
	if err := s.criu.Found(); err != nil {
		return err
	}
	var d dump
	defer func() { d.remove() }()
	for _, work := range []func(*ptrace.Tracer, *generation, *ptrace.Task) error{
		func(_ *ptrace.Tracer, g *generation, init *ptrace.Task) (err error) {
			d, err = g.dump(ctx, &tree.Paused{Init: init})
			return err
		},
		func(tracer *ptrace.Tracer, g *generation, init *ptrace.Task) error {
			if !lazily {
				return g.restoreDump(ctx, tracer, init, d, nil)
			}
			pager, err := s.criu.StartPager(string(d))
			if err != nil {
				return err
			}
			return errors.Join(g.restoreDump(ctx, tracer, init, d, pager), pager.Wait())
		},
	} {
		g, err := s.takeEmpty()
		if err != nil {
			return err
		}
		box := &sandbox{current: g}
		err = box.with(func(tracer *ptrace.Tracer, g *generation, init *ptrace.Task) error {
			if err := g.startClocks(init, clock.Offsets{}); err != nil {
				return err
			}
			return work(tracer, g, init)
		})
		box.close()
		if err != nil {
			return err
		}
	}
	return nil
}
