package procsd

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/parked"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// kernelWritten gives the memory that changes whenever a thread runs.
func (s *source) kernelWritten() (areas []memory.Range) {
	for address, size := range s.record.state.RseqAreas {
		areas = append(areas, memory.Range{Start: address, End: address + size})
	}
	slices.SortFunc(areas, func(a, b memory.Range) int { return a.Start - b.Start })
	return areas
}

// shareTemplate reports whether a process could be given the template of its last checkpoint.
func (c *capture) shareTemplate(s *source) bool {
	earlier := c.generation.earlier
	before := earlier[s.PID]
	if before == nil || before.space != nil || before.template == nil || before.template.pid() == 0 || !s.record.state.StoodStill(before.state) {
		return false
	}
	for _, other := range c.sources {
		if earlier[other.PID] == nil { // it may be a fork, and share what has been written
			return false
		}
	}
	if !before.template.mu.TryLock() { // its mappings may be on the move
		return false
	}
	defer before.template.mu.Unlock()
	if !before.template.users.hold() {
		return false
	}
	if !memory.Unchanged(s.Host, before.template.pid(), s.maps, s.record.resident, s.kernelWritten()) {
		c.generation.service.background.start(before.template.release)
		return false
	}
	s.record.template = before.template
	return true
}

// templateFork is an anchor that is forking while the files are sealed.
type templateFork struct {
	source *source
	made   func(*parked.Process)
	task   *ptrace.Task
	batch  ptrace.Batch
	call   ptrace.Call
}

func (c *capture) startFork(s *source, made func(*parked.Process)) (err error) {
	c.forked = true
	f := &templateFork{source: s, made: made}
	if f.task, err = s.anchor.Grab(c.tracer); err != nil {
		return err
	}
	s.record.advice.Clear(&f.batch)
	f.call = parked.AddFork(&f.batch, 0)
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
		err = errors.Join(err, f.finish(c.generation))
	}
	c.forks = nil
	return err
}

func (f *templateFork) finish(g *generation) error {
	if err := errors.Join(f.task.Finish(&f.batch), f.source.anchor.Park(f.task), f.batch.Failure(f.call)); err != nil {
		return err
	}
	task := f.batch.Child(f.call)
	template, err := parked.Adopt(task)
	if err != nil {
		return err
	}
	f.made(template)
	// A fork goes on sharing these. Each restore gets its own, as kernel objects.
	var b ptrace.Batch
	for _, m := range f.source.maps {
		if m.Shared {
			b.Call("drop shared memory", unix.SYS_MUNMAP, m.Start, m.Size())
		}
	}
	// It has its anchor's adjustment, which is the workload's.
	spared := procfs.Write(template.PID, "oom_score_adj", g.service.oomAdjustment)
	return errors.Join(spared, task.Run(&b), g.limits.RemoveTemplate(template.PID), template.Park(task))
}
