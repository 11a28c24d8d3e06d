package procsd

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/shim"
	"deltabox/golib/log"
	"deltabox/golib/procs/seccomp"
	"deltabox/golib/procs/tree"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// patching keeps apart the requests of one thread, which asks again if a signal interrupts it.
var patching [64]sync.Mutex

// answerUnpatched takes a call that should have gone through the shim, or the one with which a program starts.
func (g *generation) answerUnpatched(request *seccomp.Request) {
	listener, starting := g.service.listener, request.Number == unix.SYS_ARCH_PRCTL
	g.filling.Wait() // a watched task has a tracer, and /proc/PID/mem does not wait for a page that has yet to arrive
	var detoured, redirected, needsStop, possible bool
	waiting := g.whileWaiting(request, func() {
		lock := &patching[int(request.Task)%len(patching)]
		lock.Lock()
		defer lock.Unlock()
		p, err := shim.Open(int(request.Task))
		if err != nil {
			return
		}
		defer p.Close()
		from := int(request.Address)
		alone := isAlone(int(request.Task))
		if starting && (!alone || p.EndDetour(from) != nil || p.PatchAhead(from)) {
			return
		}
		if detoured = starting && p.Detour(from); detoured {
			return
		}
		// The other threads of a debugged process cannot be stopped. A patch is one write, which leaves their way back whole.
		if redirected = (alone || isDebugged(int(request.Task))) && p.Redirect(from); !redirected {
			needsStop, possible = p.NeedsStop(from), p.CanHaveShim()
		}
	})
	switch {
	case !waiting:
	case detoured:
		listener.Return(request, int64(request.Number))
	case redirected:
		listener.Return(request, shim.Again(int(request.Number)))
	case !possible || g.divert(request, needsStop) != nil:
		listener.Continue(request) // a debugger has it, or it has no room
	}
}

// isAlone is true of a process's only thread.
func isAlone(task int) bool {
	var stat unix.Stat_t
	return unix.Stat(procfs.Path(task, "task"), &stat) == nil && stat.Nlink == 3
}

// divert stops the caller, and has it make its call through the shim.
func (g *generation) divert(request *seccomp.Request, install bool) (err error) {
	defer log.Step(g.context(), "divert-to-shim")(&err)
	g.box.mu.Lock()
	defer g.box.mu.Unlock()
	if !g.service.listener.Waiting(request) {
		return nil
	}
	return ptrace.With(func(tracer *ptrace.Tracer) error {
		if !install {
			caller, err := tracer.Grab(int(request.Task))
			if err == nil && isIn(caller, request) {
				shim.Divert(&caller.Registers)
			}
			return err
		}
		stopped, err := tree.PauseProcess(tracer, int(request.Task), g.waits)
		if err != nil {
			return err
		}
		call := findCaller([]*tree.Stopped{stopped}, request)
		if call == nil {
			return nil
		}
		switch err := shim.Install(call.caller); {
		case request.Number == unix.SYS_ARCH_PRCTL: // whatever failed, the program may never need the shim
			call.caller.Registers.Fs_base = request.Args[1]
			call.finish(0)
		case err == nil || errors.Is(err, ptrace.ErrGone):
			shim.Divert(&call.caller.Registers)
		default:
			call.fail(errnoOf(err))
		}
		return nil
	})
}
