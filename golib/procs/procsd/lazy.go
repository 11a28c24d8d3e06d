package procsd

import (
	"errors"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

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

func (h *lazyMemory) close() {
	h.reader.Close()
	h.stored.release()
}

func (h *lazyMemory) discard() {
	if h.memory != nil {
		unix.Close(int(h.memory.Faults))
	}
	if h.held != nil {
		h.held.Kill()
	}
	h.close()
}

// storedTemplate reads a template, or leaves that for later and prepares a lazyMemory.
func (s *Service) storedTemplate(stored *storedProcesses, space *memory.StoredSpace, mayBeLazy bool) (*template, error) {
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
		if h, err := s.newLazyMemory(stored, space); err == nil {
			t.lazy.Store(h)
			return t, nil
		}
	}
	return t, t.prepare()
}

func (s *Service) newLazyMemory(stored *storedProcesses, space *memory.StoredSpace) (*lazyMemory, error) {
	stored.users.Add(1)
	h := &lazyMemory{reader: s.vault.NewReader(), stored: stored}
	err := ptrace.With(func(tracer *ptrace.Tracer) (err error) {
		h.held, err = s.copyToParked(tracer, func(blank *ptrace.Task) (err error) {
			lazy, err := space.FillLazily(h.reader, blank, userfaultDevice())
			if err == nil {
				h.memory = lazy
			}
			return err
		})
		return err
	})
	if err == nil {
		err = h.memory.Faults.Enable(s.lazy.launcher)
		s.lazy.refused.Store(err != nil)
	}
	if err != nil {
		h.discard()
	}
	return h, err
}

// takeLazyMemory gives the restore a template's lazyMemory, grabbed, or nil if there is none to take.
func (r *restore) takeLazyMemory(s *Service, t *template, generation func() (*generation, error)) *newAnchor {
	h := t.lazy.Swap(nil)
	if h == nil {
		return nil
	}
	err := errors.ErrUnsupported // nobody waits for a spare, which had better share the template's pages
	if !r.options.Spare {
		err = h.memory.Register()
	}
	var task *ptrace.Task
	if err == nil {
		task, err = h.held.Grab(r.tracer)
	}
	if err != nil {
		s.background.start(h.discard)
		return nil
	}
	r.filling.Add(1)
	s.lazy.filling.add(1)
	s.background.start(func() {
		h.memory.Serve(func() {
			if g, _ := generation(); g != nil {
				g.init.Kill()
			}
		})
		r.filling.Done()
		s.lazy.filling.add(-1)
		h.close()
		if t.users.hold() {
			_ = t.prepare() // its next user will try again, and get the error
			t.release()
		}
	})
	return &newAnchor{h.held, task}
}
