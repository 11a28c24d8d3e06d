package procsd

import (
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/shim"
	"deltabox/golib/procs/seccomp"
	"deltabox/golib/procs/tree"
	"deltabox/golib/sys/ptrace"
)

// answer takes a call that the seccomp filter has sent to the helper.
func (s *Service) answer(request *seccomp.Request) {
	if _, ours := s.tracking.get(int(request.Task)); ours && request.Number == unix.SYS_USERFAULTFD {
		s.listener.Continue(request)
		return
	}
	namespace, _ := pidNamespaceOf(int(request.Task))
	g, known := s.byNamespace.get(namespace)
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
		end, changesForks := request.Advice()
		if g.advice.note(int(request.Task), end); changesForks {
			g.box.forkAdvice.Store(true)
			s.lazy.filling.wait() // or a fork would be sent the pages that it is not to have
		}
		s.listener.Continue(request)
	case unix.SYS_SCHED_SETAFFINITY:
		g.answerAffinity(request)
	case unix.SYS_USERFAULTFD:
		s.listener.Fail(request, unix.ENOSYS)
	case unix.SYS_SECCOMP, unix.SYS_PRCTL:
		if isDebugged(int(request.Task)) { // checkpoints are refused for as long as a process has that filter
			s.listener.Continue(request)
		} else {
			g.whilePaused(request, addFilter)
		}
	case shim.CopyUpCall:
		g.answerCopyUp(request)
	case shim.StatFileCall:
		g.answerStatFile(request)
	case shim.EarlierCPUCall:
		s.listener.Return(request, int64(g.earlierCPU(int32(request.Args[0]), request.Args[1] != 0)))
	case shim.CredentialsCall:
		g.answerCredentials(request)
	case shim.IDsCall:
		g.answerIDs(request)
	case shim.IPCOwnerCall:
		g.answerIPCOwner(request)
	default:
		g.answerOther(request)
	}
}

func (g *generation) answerOther(request *seccomp.Request) {
	switch {
	case request.GivesToHostsRoot() && g.mounts.Tree().OnImage(): // where set-ID bits are honoured
		g.service.listener.Fail(request, unix.EINVAL)
	case shim.IsShims(request.Address):
		g.service.listener.Continue(request)
	default:
		g.noteExec(request)
		g.answerUnpatched(request)
	}
}

// isCRIU is true of a generation that is being restored, and of the helper's own namespace, where nothing else runs under the filter.
func (s *Service) isCRIU(namespace uint64) bool {
	own, err := pidNamespaceOf(unix.Getpid())
	_, restoring := s.restoring.get(namespace)
	return restoring || err == nil && namespace == own
}

// whileWaiting runs work for a request, unless it has lapsed. A pause makes every request lapse, and waits for such work.
func (g *generation) whileWaiting(request *seccomp.Request, work func()) (waiting bool) {
	g.serving.RLock()
	defer g.serving.RUnlock()
	if waiting = g.service.listener.Waiting(request); waiting {
		work()
	}
	return waiting
}

// whilePaused stops the sandbox for work on a request. That withdraws the request: the caller makes
// its call again afterwards, unless work gives it a result.
func (g *generation) whilePaused(request *seccomp.Request, work func(*interrupted) error) {
	listener := g.service.listener
	err := retryTransient(func() error {
		return g.box.with(func(tracer *ptrace.Tracer, _ *generation, init *ptrace.Task) error {
			if !listener.Waiting(request) { // a checkpoint or a signal came first
				return nil
			}
			paused, err := g.pause(tree.PauseMost, tracer, init)
			if err != nil {
				return err
			}
			if call := findCaller(paused.Processes, request); call != nil {
				call.generation, call.paused = g, paused
				return work(call)
			} else if len(paused.Debugged) > 0 && listener.Waiting(request) {
				call := &interrupted{Request: request, generation: g, paused: paused}
				defer func() { listener.Return(request, int64(call.result)) }()
				return work(call)
			}
			return nil
		})
	})
	g.warn("pausing the sandbox for one of its system calls", err)
	if err != nil && request.Number == shim.CopyUpCall {
		listener.Return(request, 0)
	} else if err != nil {
		listener.Continue(request)
	}
}

// interrupted is a request whose thread has been stopped in it.
type interrupted struct {
	*seccomp.Request
	generation *generation
	paused     *tree.Paused
	// caller is nil if it has a debugger. It then waits for its result.
	caller *ptrace.Task
	result int
}

func isIn(t *ptrace.Task, request *seccomp.Request) bool {
	return t.ID == int(request.Task) && t.Registers.Orig_rax == uint64(request.Number) && t.Registers.Rip == request.Address
}

func findCaller(processes []*tree.Stopped, request *seccomp.Request) *interrupted {
	for _, p := range processes {
		if i := slices.IndexFunc(p.Tasks, func(t *ptrace.Task) bool { return isIn(t, request) }); i >= 0 {
			return &interrupted{Request: request, caller: p.Tasks[i]}
		}
	}
	return nil
}

func (call *interrupted) fail(errno unix.Errno) { call.finish(-int(errno)) }

// finish ends the call with a result.
func (call *interrupted) finish(result int) {
	if call.result = result; call.caller != nil {
		call.caller.Registers.Orig_rax, call.caller.Registers.Rax = ptrace.NoCall, uint64(result)
	}
}

func addFilter(call *interrupted) error {
	if call.caller == nil { // a debugger has just attached
		call.fail(unix.EAGAIN)
		return nil
	}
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
