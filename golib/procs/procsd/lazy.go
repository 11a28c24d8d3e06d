package procsd

import (
	"errors"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/holder"
	"deltabox/golib/procs/memory"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/sys/userfault"
	"deltabox/golib/vault/blocks"
	"deltabox/golib/wire"
)

// laziness is the helper's means to restore memory lazily.
type laziness struct {
	launcher *wire.Client
	// refused says that the host would not have it.
	refused atomic.Bool
	// filling is shared while any process lacks pages.
	filling chores
}

var userfaultDevice = sync.OnceValue(func() int {
	fd, _ := unix.Open(userfault.Device, unix.O_RDWR|unix.O_CLOEXEC, 0)
	return fd
})

// headStart is memory for an image's first clone, which runs before its large regions are filled.
// Pages that arrive after a fork cannot be shared, so the template is read apart, later.
type headStart struct {
	held   *holder.Holder
	memory *memory.Lazy
	reader *blocks.Reader
	cold   *coldImage
}

func (h *headStart) close() {
	h.reader.Close()
	h.cold.release()
}

func (h *headStart) discard() {
	if h.memory != nil {
		unix.Close(int(h.memory.Faults))
	}
	if h.held != nil {
		h.held.Kill()
	}
	h.close()
}

// storedTemplate reads a template, or gives one a head start.
func (s *Service) storedTemplate(cold *coldImage, space *memory.StoredSpace, mayBeLazy bool) (*template, error) {
	cold.users.Add(1)
	t := &template{cold: cold}
	t.users.Store(1)
	t.read = func(tracer *ptrace.Tracer) (held *holder.Holder, err error) {
		err = s.vault.Read(func(r *blocks.Reader) (err error) {
			held, err = s.fillHolder(tracer, func(blank *ptrace.Task) error { return space.Fill(r, blank) })
			return err
		})
		return held, err
	}
	if mayBeLazy && !s.lazy.refused.Load() && userfaultDevice() >= 0 && space.IsWorthLaziness() {
		if h, err := s.newHeadStart(cold, space); err == nil {
			t.head.Store(h)
			return t, nil
		}
	}
	return t, t.prepare()
}

func (s *Service) newHeadStart(cold *coldImage, space *memory.StoredSpace) (*headStart, error) {
	cold.users.Add(1)
	h := &headStart{reader: s.vault.NewReader(), cold: cold}
	err := ptrace.With(func(tracer *ptrace.Tracer) (err error) {
		h.held, err = s.fillHolder(tracer, func(blank *ptrace.Task) (err error) {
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

// takeHeadStart gives the clone a template's head start, grabbed, or nil if there is none to take.
func (c *clone) takeHeadStart(s *Service, t *template, generation func() (*generation, error)) *newAnchor {
	h := t.head.Swap(nil)
	if h == nil {
		return nil
	}
	err := errors.ErrUnsupported // nobody waits for a spare, which had better share the template's pages
	if !c.options.Spare {
		err = h.memory.Register()
	}
	var task *ptrace.Task
	if err == nil {
		task, err = h.held.Grab(c.tracer)
	}
	if err != nil {
		s.chores.start(h.discard)
		return nil
	}
	c.filling.Add(1)
	s.lazy.filling.add(1)
	s.chores.start(func() {
		h.memory.Serve(func() {
			if g, _ := generation(); g != nil {
				g.init.Kill()
			}
		})
		c.filling.Done()
		s.lazy.filling.add(-1)
		h.close()
		if t.users.hold() {
			_ = t.prepare() // its next user will try again, and get the error
			t.release()
		}
	})
	return &newAnchor{h.held, task}
}
