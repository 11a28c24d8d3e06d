package procsd

import (
	"context"
	"maps"
	"slices"
	"time"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/log"
	"deltabox/golib/procs/object"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/procs/refusal"
	"deltabox/golib/procs/tree"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/wire"
)

// retryLimit is how long a checkpoint waits for a transient state to end.
const retryLimit = time.Second

// takeOverAfter is how long it waits for one that CRIU can keep. A dump and a restore take about as long.
const takeOverAfter = 50 * time.Millisecond

// pause is a checkpoint between its recording and its end. One thread traces throughout, so the
// later requests send their work to it.
type pause struct {
	*capture
	box *sandbox
	// steps takes work for the tracing thread. A step returns true to end the pause.
	steps chan func() (ended bool)
	// followed says that the processes' descriptors are on mounts which have been given up.
	followed bool
}

func (s *Service) pause(ctx context.Context, request procsrpc.PauseRequest) (driver.InUse, error) {
	box, known := s.sandboxes.get(request.Generation)
	if !known {
		return driver.InUse{}, errClosed
	}
	var inUse driver.InUse
	outcome := make(chan error, 2)
	fault.Go(func() {
		defer s.pool.busy()()
		outcome <- s.chooseEngine(request.Engine, func(run func(*capture) error) error {
			return box.with(func(tracer *ptrace.Tracer, g *generation, init *ptrace.Task) error {
				g.logAs(ctx)
				defer g.limits.Relax()()
				p, err := box.record(ctx, tracer, init, request.Open, run)
				if err != nil {
					return err
				}
				inUse = p.inUse()
				box.paused.Store(p)
				outcome <- nil
				for work := range p.steps {
					if work() {
						break
					}
				}
				return nil
			})
		})
	}, func(err error) { outcome <- err })
	err := <-outcome
	return inUse, err
}

// chooseEngine makes attempts at a checkpoint, and tells each how to record.
func (s *Service) chooseEngine(engine driver.Engine, attempt func(run func(*capture) error) error) error {
	begun, useCRIU := time.Now(), engine == driver.CRIU
	if _, err := s.probe(engine); err != nil {
		return err
	}
	return retryTransient(func() error {
		if !useCRIU {
			err := attempt((*capture).run)
			persists := !refusal.IsTransient(err) || time.Since(begun) > takeOverAfter
			if useCRIU = engine == driver.Auto && refusal.IsForCRIU(err) && persists && s.criuWorks() == nil; !useCRIU {
				return err
			}
		}
		return attempt((*capture).runCRIU)
	})
}

// retryTransient lets the sandbox run for a moment between attempts. A process that dies or execs
// under the tracer is such a state too.
func retryTransient(attempt func() error) error {
	deadline := time.Now().Add(retryLimit)
	for delay := 200 * time.Microsecond; ; delay = min(2*delay, 20*time.Millisecond) {
		err := attempt()
		if err == nil || !refusal.IsTransient(err) && !hasVanished(err) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(delay)
	}
}

func (box *sandbox) record(ctx context.Context, tracer *ptrace.Tracer, init *ptrace.Task, open []driver.ChannelID, run func(*capture) error) (*pause, error) {
	g := box.current
	maps.DeleteFunc(g.channels, func(_ uint64, channel object.Channel) bool { return !slices.Contains(open, channel.ID) })
	done := log.Step(ctx, "checkpoint.stop")
	paused, err := g.pause(tree.Pause, tracer, init)
	if done(&err); err != nil {
		return nil, err
	}
	g.waits.Prune(tracer)
	c := newCapture(ctx, tracer, g, paused, box.forkAdvice.Load())
	if err := step(ctx, "checkpoint.record", func() error { return run(c) }); err != nil {
		c.discard()
		return nil, err
	}
	return &pause{capture: c, box: box, steps: make(chan func() bool, 1)}, nil
}

// pause stops the threads. Nothing can read a page that has yet to arrive, so it first waits for them all.
func (g *generation) pause(stop tree.Pauser, tracer *ptrace.Tracer, init *ptrace.Task) (*tree.Paused, error) {
	if g.pauses++; g.filling != nil {
		g.filling.Wait()
	}
	paused, err := stop(tracer, init, g.waits)
	if err != nil {
		return nil, err
	}
	g.serving.Lock()
	defer g.serving.Unlock()
	g.moveToCopies(paused)
	return paused, nil
}

func (p *pause) inUse() driver.InUse {
	objects := p.saved.objects
	return driver.InUse{
		Files: objects.OpenFiles(), NeedsNewMounts: p.newlyMapped || p.saved.dump != "",
		NeedsOpenFiles: p.saved.files.MapsWritten() || p.saved.dump != "",
		TiedToMounts:   p.staying, TiedToLayers: objects.IsTiedToLayers(),
	}
}

// inPause runs a step on the thread that traces a paused sandbox. If it succeeds, the pause is over.
func (s *Service) inPause(id procsrpc.ID, work func(*pause) error) error {
	box, known := s.sandboxes.get(id)
	if !known {
		return errClosed
	}
	p := box.paused.Swap(nil)
	if p == nil {
		return fault.New(fault.Internal, "the sandbox is not paused")
	}
	outcome := make(chan error, 1)
	p.steps <- func() bool {
		err := func() (err error) {
			defer fault.Recover(&err)
			if err = work(p); err == nil {
				p.resume()
			}
			return err
		}()
		if err != nil {
			box.paused.Store(p)
		}
		outcome <- err
		return err == nil
	}
	return <-outcome
}

// resume lets the processes go, children first. Init, which holds capabilities, is let go by sandbox.with.
func (p *pause) resume() {
	defer log.Step(p.ctx, "checkpoint.resume")(nil)
	p.scope.Tracker.Resume(p.paused.Leaders())
	for _, stopped := range slices.Backward(p.paused.Processes) {
		for _, t := range stopped.Tasks {
			_ = t.Resume() // it fails only for a task that has been killed
		}
	}
}

func (s *Service) abort(id procsrpc.ID) (wire.None, error) {
	return true, s.inPause(id, func(p *pause) error {
		_ = p.finishForks() // the templates are about to be discarded
		// The sealing has been undone by now, so the old tree's paths lead to its files again.
		if p.followed {
			p.killUnlessBack(p.follow())
		}
		p.discard()
		return nil
	})
}
