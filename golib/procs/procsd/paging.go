package procsd

import (
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/log"
	"deltabox/golib/procs/criu"
	"deltabox/golib/procs/seccomp"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/sys/userfault"
	"deltabox/golib/wire"
)

// pagerFrom is the size from which lazy pages save more time than their pager takes to start.
const pagerFrom = 48 << 20

// lazyRestores is the helper's means to have CRIU restore memory lazily.
type lazyRestores struct {
	launcher *wire.Client
	// filling is shared while any process lacks pages that a pager owes it.
	filling workGroup
}

var userfaultDevice = sync.OnceValue(func() int {
	fd, _ := unix.Open(userfault.Device, unix.O_RDWR|unix.O_CLOEXEC, 0)
	return fd
})

// fillInBackground holds off the generation's next pause until fill has ended, however it does. Then it calls after.
func (r *restore) fillInBackground(s *Service, fill, after func()) {
	r.filling.pending.Add(1)
	s.lazy.filling.add(1)
	s.background.start(func() {
		defer after()
		defer s.lazy.filling.add(-1)
		defer r.filling.pending.Done()
		defer log.Step(r.ctx, "restore.fill")(nil)
		fill()
	})
}

// startPager gives nil if CRIU had better restore every page at once. Nobody waits for a spare, the first
// restore must prove the whole dump, and a pager would send a fork the pages that advice denies it.
func (r *restore) startPager() *criu.Pager {
	s, saved := r.generation.service, r.saved
	var resident int64
	for _, p := range saved.processes {
		resident += p.resident
	}
	advised := slices.ContainsFunc(saved.processes, func(p *process) bool { return len(p.advice) > 0 })
	if r.options.Spare || saved.unproven || advised || resident < pagerFrom || userfaultDevice() < 0 {
		return nil
	}
	if _, err := soon(func() (bool, error) { return true, s.pagerWorks() })(); err != nil {
		return nil
	}
	done := log.Step(r.ctx, "criu.start-pager")
	pager, err := s.criu.StartPager(string(saved.dump))
	done(&err)
	return pager
}

// awaitPager holds off the generation's next pause until its pages have arrived.
func (r *restore) awaitPager(pager *criu.Pager) {
	g, saved := r.generation, r.saved
	saved.hold() // the caller holds it too, so this cannot fail
	g.filling = r.filling
	r.fillInBackground(g.service, func() {
		if err := pager.Wait(); err != nil {
			g.killUnfilled(err) // better dead than with zeros for pages
		}
	}, saved.release)
}

// answerCRIU takes a call from CRIU's own code.
func (s *Service) answerCRIU(request *seccomp.Request) {
	if request.Number != unix.SYS_USERFAULTFD {
		s.listener.Continue(request)
		return
	}
	fault.Go(func() {
		err := step(context.Background(), "criu.userfault", func() error {
			return ptrace.With(func(tracer *ptrace.Tracer) error { return s.giveUserfault(tracer, request) })
		})
		if err != nil {
			s.listener.Fail(request, unix.EPERM) // which fails the restore
		}
	}, nil)
}

// giveUserfault stands in for CRIU's userfaultfd(2), and for the ioctl that follows it. A user namespace is allowed
// neither, so the descriptor comes from the device, and the launcher enables it.
func (s *Service) giveUserfault(tracer *ptrace.Tracer, request *seccomp.Request) error {
	device, err := s.listener.Give(request, userfaultDevice())
	if err != nil {
		return err
	}
	t, err := tracer.Grab(int(request.Task))
	if err != nil {
		return err
	}
	t.Own() // after a failure it is killed, which fails the restore
	made, err := t.Instead(unix.SYS_IOCTL, device, userfault.NewRequest, int(request.Args[0]))
	if _, errClose := t.Instead(unix.SYS_CLOSE, device); err != nil || errClose != nil {
		return errors.Join(err, errClose)
	}
	fd, err := t.Take(made)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	t.Registers.Orig_rax, t.Registers.Rax = ptrace.NoCall, uint64(made)
	if err := errors.Join(userfault.FD(fd).Enable(s.lazy.launcher), t.SkipTo(unix.SYS_IOCTL, made)); err != nil {
		return err
	}
	return t.Resume()
}
