package procsd

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"deltabox/golib/log"
	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/parked"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/vault/blocks"
)

// template is a process's memory, in a parked process that never changes it. The checkpoints between which it did not change share one.
type template struct {
	parked atomic.Pointer[parked.Process] // nil until it has been read
	users  users

	mu      sync.Mutex // held while the parked process is read or renewed
	renewed bool
	// move is what the parked process must map again before it is used.
	move *memory.Move

	// Only one from the vault has these.
	stored *storedProcesses
	read   func(*ptrace.Tracer) (*parked.Process, error)
	lazy   atomic.Pointer[lazyMemory]
}

func newTemplate(held *parked.Process) *template {
	t := &template{}
	t.parked.Store(held)
	t.users.Store(1)
	return t
}

func (t *template) release() {
	if t.users.Add(-1) > 0 {
		return
	}
	if held := t.parked.Load(); held != nil {
		held.Kill()
	}
	if h := t.lazy.Swap(nil); h != nil {
		h.discard()
	}
	if t.stored != nil {
		t.stored.release()
	}
}

// pid is zero until it has been read.
func (t *template) pid() int {
	if held := t.parked.Load(); held != nil {
		return held.PID
	}
	return 0
}

// keepAnchored starts the fork that makes a process's template, unless its last will do.
func (c *capture) keepAnchored(s *source) error {
	files := c.saved.files
	if err := files.Note(s.Host, s.maps); err != nil {
		return err
	}
	now, later, err := files.Moves(s.Host, s.maps)
	if err != nil {
		return err
	}
	if !files.HasNew() && now.IsStill() && c.shareTemplate(s) {
		c.shared = true
		return nil
	}
	s.move = now
	return c.startFork(s, later)
}

// shareTemplate reports whether a process could be given the template of its last checkpoint.
func (c *capture) shareTemplate(s *source) bool {
	earlier := c.generation.earlier
	before := earlier[s.PID]
	if before == nil || before.template == nil || before.template.pid() == 0 || !s.record.state.StoodStill(before.state) {
		return false
	}
	for _, other := range c.sources {
		if earlier[other.PID] == nil { // it may be a fork, and share what has been written
			return false
		}
	}
	var ignored []memory.Range
	for address, size := range s.record.state.RseqAreas {
		ignored = append(ignored, memory.Range{Start: address, End: address + size})
	}
	if !before.template.mu.TryLock() { // its mappings may be on the move
		return false
	}
	defer before.template.mu.Unlock()
	if !before.template.users.hold() {
		return false
	}
	if !memory.Unchanged(s.Host, before.template.pid(), s.maps, s.record.resident, ignored) {
		c.generation.service.background.start(before.template.release)
		return false
	}
	s.record.template = before.template
	return true
}

// templateFork is an anchor that is forking while the files are sealed.
type templateFork struct {
	source *source
	task   *ptrace.Task
	batch  ptrace.Batch
	call   ptrace.Call
	later  *memory.Move
}

func (c *capture) startFork(s *source, later *memory.Move) (err error) {
	c.forked = true
	f := &templateFork{source: s, later: later}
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
	f.source.record.template = newTemplate(template)
	f.source.record.template.move = f.later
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

// copyToParked makes a parked process by the copy path.
func (s *Service) copyToParked(tracer *ptrace.Tracer, fill func(blank *ptrace.Task) error) (*parked.Process, error) {
	held, task, err := s.zygote.Fork(tracer, 0)
	if err != nil {
		return nil, err
	}
	if err := blocks.CatchFaults(func() error { return fill(task) }); err != nil {
		held.Abandon(task)
		return nil, err
	}
	if err := held.Park(task); err != nil {
		held.Kill()
		return nil, err
	}
	return held, nil
}

// finishTemplate does what needs the checkpoint's own mounts, if the processes stay on theirs.
func (c *capture) finishTemplate(s *source) error {
	if s.space == nil {
		return s.record.template.apply(c.tracer, s.move)
	}
	return c.copyToTemplate(s)
}

// moveWhenIdle spares a checkpoint's first restore the moves that were put off.
func (s *Service) moveWhenIdle(ctx context.Context, saved *savedProcesses) {
	s.pool.awaitQuiet()
	if !saved.hold() {
		return
	}
	defer saved.release()
	for _, p := range saved.processes {
		if p.template != nil {
			err := ptrace.With(func(tracer *ptrace.Tracer) error {
				_, err := p.template.ready(ctx, tracer, saved, &s.background)
				return err
			})
			// Any other failure has ended the template, and a restore would not learn why.
			if !errors.Is(err, errTemplateKilled) {
				log.Failure(ctx, "finishing a checkpoint's memory", err)
			}
		}
	}
}

// apply makes a move, if there is one. A failure leaves the template's memory spoilt, and so ends it.
func (t *template) apply(tracer *ptrace.Tracer, move *memory.Move) error {
	if move == nil {
		return nil
	}
	held := t.parked.Load()
	task, err := held.Grab(tracer)
	if errors.Is(err, ptrace.ErrGone) {
		return errTemplateKilled
	} else if err != nil {
		return err
	}
	if err := move.Apply(task); err != nil {
		held.Abandon(task)
		return err
	}
	return held.Park(task)
}

// prepare reads it from the vault, if that is still to do. The caller must not be tracing.
func (t *template) prepare(ctx context.Context) error {
	return ptrace.With(func(tracer *ptrace.Tracer) error {
		_, err := t.ready(ctx, tracer, &savedProcesses{}, nil)
		return err
	})
}

// ready gives the template's parked process. At some depths its first user renews it, so that forks stay fast.
// The renewal is done on a fork, and a failure leaves the template as it was.
func (t *template) ready(ctx context.Context, tracer *ptrace.Tracer, of *savedProcesses, background *workGroup) (*parked.Process, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.parked.Load() == nil {
		done := log.Step(ctx, "read.template")
		held, err := t.read(tracer)
		done(&err)
		t.parked.Store(held)
		return held, err
	}
	if err := t.apply(tracer, t.move); err != nil {
		return nil, err
	}
	t.move = nil
	due := !t.renewed && of.depth > 0 && of.depth%memory.RenewEvery == 0
	if t.renewed = true; !due {
		return t.parked.Load(), nil
	}
	done := log.Step(ctx, "template.renew")
	other, task, err := t.parked.Load().Fork(tracer, 0)
	if err == nil {
		if err = errors.Join(memory.Renew(task, of.files, of.depth), other.Park(task)); err == nil {
			other = t.parked.Swap(other)
		}
		background.start(other.Kill)
	}
	done(&err)
	return t.parked.Load(), nil
}
