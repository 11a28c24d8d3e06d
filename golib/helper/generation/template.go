package generation

import (
	"errors"

	"golang.org/x/sys/unix"

	"deltabox/golib/helper/holder"
	"deltabox/golib/helper/memory"
	"deltabox/golib/helper/ptrace"
)

// templateFork is an anchor that is forking while the files are frozen.
type templateFork struct {
	source *source
	task   *ptrace.Task
	batch  ptrace.Batch
	call   ptrace.Call
}

func (c *capture) startFork(s *source) (err error) {
	f := &templateFork{source: s}
	if f.task, err = s.anchor.Grab(c.tracer); err != nil {
		return err
	}
	s.record.advice.Clear(&f.batch)
	f.call = holder.AddFork(&f.batch, 0)
	f.batch.Tolerate(f.call) // the advice must be given back whatever happens
	s.record.advice.Set(&f.batch)
	if err := f.task.Start(&f.batch); err != nil {
		return errors.Join(err, s.anchor.Park(f.task))
	}
	c.forks = append(c.forks, f)
	return nil
}

// finishForks waits for the templates. Until then the anchored processes can run no batch.
func (c *capture) finishForks() (err error) {
	for _, f := range c.forks {
		err = errors.Join(err, f.finish())
	}
	c.forks = nil
	return err
}

func (f *templateFork) finish() error {
	if err := errors.Join(f.task.Finish(&f.batch), f.source.anchor.Park(f.task), f.batch.Failure(f.call)); err != nil {
		return err
	}
	task := f.batch.Child(f.call)
	template, err := holder.Adopt(task)
	if err != nil {
		return err
	}
	f.source.record.template = template
	// A fork goes on sharing these. Each clone gets its own, as kernel objects.
	var b ptrace.Batch
	for _, m := range f.source.maps {
		if m.Shared {
			b.Call("drop shared memory", unix.SYS_MUNMAP, m.Start, m.Size())
		}
	}
	return errors.Join(task.Run(&b), template.Park(task))
}

func (c *capture) copyToTemplate(s *source, space *memory.Space) error {
	template, task, err := c.generation.service.seed.Fork(c.tracer, 0)
	if err != nil {
		return err
	}
	s.record.template = template
	return errors.Join(space.CopyFrom(s.Host, task), template.Park(task))
}

// templateOf gives a process's template. At some depths its first clone renews it, so that forks stay fast.
// The renewal is done on a fork, and a failure leaves the template as it was.
func (c *clone) templateOf(p *process, chores *chores) *holder.Holder {
	p.renewal.Do(func() {
		if c.image.depth == 0 || c.image.depth%memory.RenewEvery != 0 {
			return
		}
		renewed, task, err := p.template.Fork(c.tracer, 0)
		if err != nil {
			return
		}
		if errors.Join(memory.Renew(task, c.image.files, c.image.depth), renewed.Park(task)) == nil {
			p.template, renewed = renewed, p.template
		}
		chores.start(renewed.Kill)
	})
	return p.template
}
