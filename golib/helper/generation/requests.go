package generation

import (
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/helper/ptrace"
	"deltabox/golib/helper/seccomp"
	"deltabox/golib/helper/tree"
)

// answer takes a call that the seccomp filter has sent to the helper.
func (s *Service) answer(request *seccomp.Request) {
	namespace, _ := pidNamespaceOf(int(request.Task))
	box, known := s.byNamespace.get(namespace)
	if !known {
		if s.isCRIU(namespace) {
			s.answerCRIU(request)
		} else { // the caller is being killed
			s.listener.Fail(request, unix.ESRCH)
		}
		return
	}
	switch request.Number {
	case unix.SYS_MADVISE, unix.SYS_PROCESS_MADVISE:
		box.forkAdvice.Store(true)
		fault.Go(func() {
			s.lazy.filling.wait() // or a fork would be sent the pages that it is not to have
			s.listener.Continue(request)
		}, nil)
	case unix.SYS_USERFAULTFD:
		if _, ours := s.tracking.get(int(request.Task)); ours {
			s.listener.Continue(request)
		} else {
			s.listener.Fail(request, unix.ENOSYS)
		}
	case unix.SYS_CHOWN, unix.SYS_LCHOWN, unix.SYS_FCHOWN, unix.SYS_FCHOWNAT:
		// With one id, an image's files are all root's. Package managers stop unless that passes for a change of owner.
		if box.onImage.Load() {
			s.listener.Succeed(request)
		} else {
			s.listener.Continue(request)
		}
	case unix.SYS_SECCOMP, unix.SYS_PRCTL:
		s.whileFrozen(box, request, addFilter)
	default:
		s.answerRename(box, request)
	}
}

// isCRIU is true of a generation that is being restored, and of the helper's own namespace, where nothing else runs under the filter.
func (s *Service) isCRIU(namespace uint64) bool {
	own, err := pidNamespaceOf(unix.Getpid())
	_, restoring := s.restoring.get(namespace)
	return restoring || err == nil && namespace == own
}

// whileFrozen stops the sandbox for work on a request. That withdraws the request: the caller makes
// its call again afterwards, unless work gives it a result.
func (s *Service) whileFrozen(box *sandbox, request *seccomp.Request, work func(*interrupted) error) {
	fault.Go(func() {
		err := retryPassing(func() error {
			return box.with(func(tracer *ptrace.Tracer, g *generation, init *ptrace.Task) error {
				if !s.listener.Waiting(request) { // a checkpoint or a signal came first
					return nil
				}
				frozen, err := g.freeze(tracer, init)
				if err != nil {
					return err
				}
				if call := findCaller(frozen, request); call != nil {
					call.box, call.generation = box, g
					return work(call)
				}
				return nil
			})
		})
		if err != nil {
			s.listener.Continue(request)
		}
	}, nil)
}

// interrupted is a request whose thread has been stopped in it.
type interrupted struct {
	*seccomp.Request
	box        *sandbox
	generation *generation
	frozen     *tree.Frozen
	caller     *ptrace.Task
}

func findCaller(frozen *tree.Frozen, request *seccomp.Request) *interrupted {
	for _, p := range frozen.Processes {
		if i := slices.IndexFunc(p.Tasks, func(t *ptrace.Task) bool {
			return t.ID == int(request.Task) && t.Registers.Orig_rax == uint64(request.Number) && t.Registers.Rip == request.Address
		}); i >= 0 {
			return &interrupted{Request: request, frozen: frozen, caller: p.Tasks[i]}
		}
	}
	return nil
}

// finish ends the call with a result.
func (call *interrupted) finish(result int) {
	call.caller.Registers.Orig_rax, call.caller.Registers.Rax = ptrace.NoCall, uint64(result)
}

func addFilter(call *interrupted) error {
	result, err := 0, call.caller.NeedStub()
	if err == nil {
		result, err = seccomp.Emulate(call.caller, call.Request)
	}
	if err != nil {
		result = -int(unix.ENOMEM)
	}
	call.finish(result)
	return nil
}
