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
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/sys/userfault"
	"deltabox/golib/vault/blocks"
	"deltabox/golib/wire"
)

// lazyRestores is the helper's means to restore memory lazily.
type lazyRestores struct {
	launcher *wire.Client
	// refused says that the host would not have it.
	refused atomic.Bool
	// filling is shared while any process lacks pages.
	filling workGroup
}

var userfaultDevice = sync.OnceValue(func() int {
	fd, _ := unix.Open(userfault.Device, unix.O_RDWR|unix.O_CLOEXEC, 0)
	return fd
})

// lazyMemory is memory for a checkpoint's first restore, which runs before its large regions are filled.
// Pages that arrive after a fork cannot be shared, so the template is read apart, later.
type lazyMemory struct {
	held   *parked.Process
	memory *memory.Lazy
	reader *blocks.Reader
	stored *storedProcesses
}

func (m *lazyMemory) close() {
	m.reader.Close()
	m.stored.release()
}

func (m *lazyMemory) discard() {
	if m.memory != nil {
		unix.Close(int(m.memory.Faults))
	}
	if m.held != nil {
		m.held.Kill()
	}
	m.close()
}

// storedTemplate reads a template, or leaves that for later and prepares a lazyMemory.
func (s *Service) storedTemplate(ctx context.Context, stored *storedProcesses, space *memory.StoredSpace, mayBeLazy bool) (*template, error) {
	stored.users.Add(1)
	t := &template{stored: stored}
	t.users.Store(1)
	t.read = func(tracer *ptrace.Tracer) (held *parked.Process, err error) {
		err = s.vault.Read(func(r *blocks.Reader) (err error) {
			held, err = s.copyToParked(tracer, func(blank *ptrace.Task) error { return space.Fill(r, blank) })
			return err
		})
		return held, err
	}
	if mayBeLazy && !s.lazy.refused.Load() && userfaultDevice() >= 0 && space.HasLazyRegions() {
		if m, err := s.newLazyMemory(ctx, stored, space); err == nil {
			t.lazy.Store(m)
			return t, nil
		}
	}
	return t, t.prepare(ctx)
}

func (s *Service) newLazyMemory(ctx context.Context, stored *storedProcesses, space *memory.StoredSpace) (_ *lazyMemory, err error) {
	defer log.Step(ctx, "read.lazily")(&err)
	stored.users.Add(1)
	m := &lazyMemory{reader: s.vault.NewReader(), stored: stored}
	err = ptrace.With(func(tracer *ptrace.Tracer) (err error) {
		m.held, err = s.copyToParked(tracer, func(blank *ptrace.Task) (err error) {
			lazy, err := space.FillLazily(m.reader, blank, userfaultDevice())
			if err == nil {
				m.memory = lazy
			}
			return err
		})
		return err
	})
	if err == nil {
		err = m.memory.Faults.Enable(s.lazy.launcher)
		s.lazy.refused.Store(err != nil)
	}
	if err != nil {
		m.discard()
	}
	return m, err
}

const fillingMemory = "filling their memory"

// fillInBackground holds off the generation's next pause until fill has ended, however it does. Then it calls after.
func (r *restore) fillInBackground(s *Service, fill, after func()) {
	r.filling.Add(1)
	s.lazy.filling.add(1)
	s.background.start(func() {
		defer after()
		defer s.lazy.filling.add(-1)
		defer r.filling.Done()
		defer log.Step(r.ctx, "restore.fill")(nil)
		fill()
	})
}

// takeLazyMemory gives the restore a template's lazyMemory, grabbed, or nil if there is none to take.
func (r *restore) takeLazyMemory(s *Service, t *template, generation func() (*generation, error)) *newAnchor {
	m := t.lazy.Swap(nil)
	if m == nil {
		return nil
	}
	err := errors.ErrUnsupported // nobody waits for a spare, which had better share the template's pages
	if !r.options.Spare {
		err = m.memory.Register()
	}
	var task *ptrace.Task
	if err == nil {
		task, err = m.held.Grab(r.tracer)
	}
	if err != nil {
		s.background.start(m.discard)
		return nil
	}
	fill := func() {
		m.memory.Serve(func(cause error) {
			if g, _ := generation(); g != nil {
				g.killFor(fillingMemory, cause)
			}
		})
	}
	r.fillInBackground(s, fill, func() {
		m.close()
		if t.users.hold() {
			_ = t.prepare(r.ctx) // its next user will try again, and get the error
			t.release()
		}
	})
	return &newAnchor{m.held, task}
}
