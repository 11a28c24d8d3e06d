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
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/vault/blocks"
)

// template is memory in a parked process that never changes it. Checkpoints share one while they differ little from it.
type template struct {
	parked atomic.Pointer[parked.Process] // nil until it has been read
	users  users
	// image is nil if it is one process's whole memory, of which no more is known.
	image *memory.Image
	// settled is how many bytes the helper had to keep beside it when it was new.
	settled int64
	depth   int // as in inherited

	mu sync.Mutex // held while the parked process is read or renewed; guards these two
	// move is what the parked process must map again before it is used.
	move *memory.Move
	// files, which is held until that first use, has the files that it maps.
	files *memory.Files

	// Only one from the vault has these.
	stored *storedProcesses
	read   func(*ptrace.Tracer) (*parked.Process, error)
	lazy   atomic.Pointer[lazyMemory]
}

func (c *capture) newTemplate(held *parked.Process, depth int) *template {
	t := &template{depth: depth, files: c.saved.files.Hold()}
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
	t.files.Release()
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

// openMemory gives a descriptor for reading the template's memory.
func (t *template) openMemory(ctx context.Context, tracer *ptrace.Tracer, background *workGroup) (int, error) {
	held, err := t.ready(ctx, tracer, background)
	if err != nil {
		return -1, err
	}
	fd, err := procfs.Open(held.PID, "mem", unix.O_RDONLY)
	if !held.IsAlive() { // its number may have gone to another
		fsops.Close(fd)
		return -1, errTemplateKilled
	}
	return fd, err
}

// copyToParked makes a parked process out of a blank one.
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

// finishWhenIdle does for a checkpoint's templates what was put off, so that their first use need not.
func (s *Service) finishWhenIdle(ctx context.Context, saved *savedProcesses) {
	s.pool.awaitQuiet()
	if !saved.hold() {
		return
	}
	defer saved.release()
	for _, p := range saved.processes {
		if p.template != nil {
			err := ptrace.With(func(tracer *ptrace.Tracer) error {
				held, err := p.template.ready(ctx, tracer, &s.background)
				if err == nil && held.IsAlive() {
					_ = p.template.image.Examine(held.PID) // or else they stay in doubt
				}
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
		_, err := t.ready(ctx, tracer, nil)
		return err
	})
}

// ready gives the template's parked process. At some depths its first user renews it, so that forks stay fast.
// The renewal is done on a fork, and a failure leaves the template as it was.
func (t *template) ready(ctx context.Context, tracer *ptrace.Tracer, background *workGroup) (*parked.Process, error) {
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
	files := t.files
	defer files.Release()
	if t.move, t.files = nil, nil; files == nil || t.depth == 0 || t.depth%memory.RenewEvery != 0 {
		return t.parked.Load(), nil
	}
	done := log.Step(ctx, "template.renew")
	other, task, err := t.parked.Load().Fork(tracer, 0)
	if err == nil {
		if err = errors.Join(memory.Renew(task, files, t.depth), other.Park(task)); err == nil {
			other = t.parked.Swap(other)
		}
		background.start(other.Kill)
	}
	done(&err)
	return t.parked.Load(), nil
}
