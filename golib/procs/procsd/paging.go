package procsd

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/procs/criu"
	"deltabox/golib/procs/seccomp"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/sys/userfault"
)

// pagerFrom is the size from which lazy pages save more time than their pager takes to start.
const pagerFrom = 48 << 20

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
	pager, _ := s.criu.StartPager(string(saved.dump))
	return pager
}

// awaitPager holds off the generation's next pause until its pages have arrived.
func (r *restore) awaitPager(pager *criu.Pager) {
	g, saved := r.generation, r.saved
	s := g.service
	saved.hold() // the caller holds it too, so this cannot fail
	g.filling = r.filling
	g.filling.Add(1)
	s.lazy.filling.add(1)
	s.background.start(func() {
		if pager.Wait() != nil {
			g.init.Kill() // better dead than with zeros for pages
		}
		g.filling.Done()
		s.lazy.filling.add(-1)
		saved.release()
	})
}

// answerCRIU takes a call from CRIU's own code.
func (s *Service) answerCRIU(request *seccomp.Request) {
	if request.Number != unix.SYS_USERFAULTFD {
		s.listener.Continue(request)
		return
	}
	fault.Go(func() {
		if ptrace.With(func(tracer *ptrace.Tracer) error { return s.giveUserfault(tracer, request) }) != nil {
			s.listener.Fail(request, unix.EPERM)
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
