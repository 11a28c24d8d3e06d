package procsd

import (
	"errors"

	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/parked"
	"deltabox/golib/sys/ptrace"
)

// copied is the last template of a heavy process that has no anchor. The next is a fork of it, patched.
type copied struct {
	template *template // not held: it goes with its checkpoints
	space    *memory.Space
	depth    int
	tracker  *memory.Tracker // was reset when the process last had the template's memory
}

// copyToTemplate gives a process a template without the help of an anchor.
func (c *capture) copyToTemplate(s *source) error {
	g := c.generation
	last := g.copied[s.Host]
	if last == nil {
		last = &copied{}
		g.copied[s.Host] = last
	}
	if c.patchTemplate(s, last) != nil {
		held, err := g.service.copyToParked(c.tracer, func(blank *ptrace.Task) error { return s.space.CopyFrom(s.Host, blank) })
		if err != nil {
			return err
		}
		s.record.template, last.depth = newTemplate(held), 0
	}
	if last.template == nil || !last.space.IsSameProgram(s.space) {
		last.tracker.Close()
		g.service.tracking.put(s.Host, true)
		last.tracker = memory.NewTracker(s.Leader())
		g.service.tracking.take(s.Host)
	}
	if s.record.template == last.template {
		c.shared = true
	} else {
		c.forked = true
	}
	last.template, last.space = s.record.template, s.space
	last.tracker.Reset(s.space)
	return nil
}

// earlyFork is a fork of a last template, which is held.
type earlyFork struct {
	of   *template
	fork func() (*parked.Process, error)
}

// startEarlyFork forks a process's last template, if it has one, on another thread while the process is surveyed.
func (g *generation) startEarlyFork(host int) *earlyFork {
	last := g.copied[host]
	if last == nil || last.template == nil || !last.template.users.hold() {
		return nil
	}
	of := last.template
	return &earlyFork{of, soon(func() (held *parked.Process, err error) {
		of.mu.Lock()
		defer of.mu.Unlock()
		err = ptrace.With(func(tracer *ptrace.Tracer) (err error) {
			var task *ptrace.Task
			if held, task, err = of.parked.Load().Fork(tracer, 0); err != nil {
				return err
			}
			return held.Park(task)
		})
		return held, err
	})}
}

// dropEarlyForks frees those that have not become templates.
func (c *capture) dropEarlyForks() {
	for host, d := range c.earlyForks {
		delete(c.earlyForks, host)
		c.generation.service.background.start(func() {
			if held, _ := d.fork(); held != nil {
				held.Kill()
			}
			d.of.release()
		})
	}
}

func (c *capture) patchTemplate(s *source, last *copied) error {
	d := c.earlyForks[s.Host]
	if d == nil {
		return errReleased
	}
	held, err := d.fork()
	if err != nil {
		return err
	}
	patch, err := s.space.Compare(s.Host, held.PID, last.space, last.depth)
	if err != nil {
		return err
	}
	if patch.IsEmpty() {
		d.of.users.Add(1)
		s.record.template = d.of
		return nil
	}
	task, err := held.Grab(c.tracer)
	if err != nil {
		return err
	}
	if err := errors.Join(patch.Apply(task), held.Park(task)); err != nil {
		return err
	}
	delete(c.earlyForks, s.Host)
	c.generation.service.background.start(d.of.release)
	s.record.template = newTemplate(held)
	last.depth++
	return nil
}

// forgetCopied stops tracking every process but those that are to be copied now.
func (g *generation) forgetCopied(sources []*source) {
	kept := map[int]*copied{}
	for _, s := range sources {
		if last := g.copied[s.Host]; last != nil && s.space != nil {
			kept[s.Host] = last
			delete(g.copied, s.Host)
		}
	}
	for _, last := range g.copied {
		last.tracker.Close()
	}
	g.copied = kept
}
