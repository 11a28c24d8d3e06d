package procsd

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/files/identity"
	"deltabox/golib/files/shim"
	"deltabox/golib/procs/object"
	"deltabox/golib/procs/seccomp"
	"deltabox/golib/procs/tree"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// answerCopyUp prepares a file of a lower layer for the change that the shim is about to make.
func (g *generation) answerCopyUp(request *seccomp.Request) {
	listener, intent := g.service.listener, identity.Intent(request.Args[1])
	if intent == identity.ToMoveDir {
		replicated := false
		if g.whileWaiting(request, func() {
			dir, needed := directoryToRebuild(g.mounts.Tree(), request)
			replicated = needed && g.mounts.Tree().Replicate(dir)
		}) {
			g.whilePaused(request, func(call *interrupted) error { return rebuildDirectory(call, replicated) })
		}
		return
	}
	var next AfterCopyUp
	var err error
	waiting := g.whileWaiting(request, func() { next, err = copyUp(g.mounts.Tree(), request, intent) })
	if !waiting {
		return
	}
	if g.mounts.Tree().HasOutdated() {
		// Nothing can stop the parent of a vfork until the child has gone on.
		if isVforked(int(request.Task)) {
			defer g.MoveHeldFiles()
		} else {
			g.MoveHeldFiles() // which withdraws the request, unless it fails
		}
	}
	if next.Recache && !isVforked(int(request.Task)) {
		g.whilePaused(request, recache)
		return
	}
	switch {
	case err != nil:
		listener.Fail(request, errnoOf(err))
	case next.AskAgain:
		listener.Return(request, shim.Later)
	default:
		listener.Return(request, 0)
	}
}

func copyUp(tree Tree, request *seccomp.Request, intent identity.Intent) (AfterCopyUp, error) {
	if intent == identity.ToUncache {
		return AfterCopyUp{}, tree.Uncache(request.Args[2])
	}
	fd, err := operandOf(request)
	if err != nil {
		return AfterCopyUp{}, err
	}
	defer unix.Close(fd)
	if intent == identity.ToBackdate {
		return AfterCopyUp{}, tree.Backdate(fd, int64(request.Args[2]))
	}
	if intent >= identity.ToChown {
		return AfterCopyUp{}, changeOwned(tree, request, intent, fd)
	}
	return tree.CopyUp(fd, intent)
}

func operandOf(request *seccomp.Request) (int, error) {
	return procfs.Open(int(request.Task), "fd/"+strconv.Itoa(int(int32(request.Args[0]))), unix.O_PATH)
}

func errnoOf(err error) unix.Errno {
	if errno := fault.From(err).Errno; errno != 0 {
		return errno
	}
	return unix.EIO
}

func isVforked(task int) bool {
	status, _ := procfs.ReadFields(task, "status")
	shared, _ := procfs.Memory.Shared(task, int(status.Number("PPid", 10)))
	return shared
}

const movingToCopies = "moving open files to their copies"

// MoveHeldFiles pauses the sandbox for a moment, which moves what it holds of copied-up files to their copies.
func (g *generation) MoveHeldFiles() {
	err := retryTransient(func() error { // after a failure, the next pause does it
		return g.box.with(func(tracer *ptrace.Tracer, _ *generation, init *ptrace.Task) error {
			_, err := g.pause(tree.PauseMost, tracer, init)
			return err
		})
	})
	g.warn(movingToCopies, err)
}

// moveToCopies fails only for a process that has no descriptor to spare, which then keeps the original.
func (g *generation) moveToCopies(paused *tree.Paused) {
	if files := g.movableFiles(paused); len(files) > 0 {
		g.warn(movingToCopies, object.Repoint(g.scopeOf(paused), nil, files, func() error { return nil }))
	}
}

func (g *generation) scopeOf(paused *tree.Paused) *object.Scope {
	scope := &object.Scope{Tree: g.mounts.Tree()}
	for _, p := range paused.Processes {
		if !p.Zombie {
			scope.Processes = append(scope.Processes, &object.Process{Subject: p.Subject, Task: p.Leader()})
		}
	}
	return scope
}

func directoryToRebuild(tree Tree, request *seccomp.Request) (dir string, needed bool) {
	fd, err := operandOf(request)
	if err != nil {
		return "", false // the caller gets the kernel's answer
	}
	defer unix.Close(fd)
	return tree.NeedsRebuild(fd)
}

// releaseOperand puts another descriptor in the place of the shim's, which would keep the directory in the overlay's
// cache. The shim only closes it from here on. After a failure the directory is rebuilt more slowly.
func releaseOperand(call *interrupted) {
	if call.caller == nil || call.caller.NeedStub() != nil {
		return
	}
	var open, replace ptrace.Batch
	opened := open.Call("open the root", unix.SYS_OPEN, open.String("/"), unix.O_PATH|unix.O_CLOEXEC)
	if call.caller.Run(&open) == nil {
		replace.Try(unix.SYS_DUP3, open.Result(opened), int(int32(call.Args[0])), unix.O_CLOEXEC)
		replace.Try(unix.SYS_CLOSE, open.Result(opened))
		_ = call.caller.Run(&replace) // it fails only for a task that has been killed
	}
}

// rebuildDirectory makes one that overlayfs has refused to rename a plain upper one. After a failure it refuses again.
func rebuildDirectory(call *interrupted, replicated bool) error {
	g, tree := call.generation, call.generation.mounts.Tree()
	call.finish(0)
	dir, needed := directoryToRebuild(tree, call.Request)
	if !needed || debuggedAreUnder(call.paused, dir, call.Request) {
		return nil
	}
	if replicated {
		releaseOperand(call)
	}
	if err := g.rebuild(call.paused, dir); errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		call.fail(errnoOf(err))
	}
	return nil
}

// recache lets a file that is open have a second name that is one with it. After a failure they still share their data.
func recache(call *interrupted) error {
	g, tree := call.generation, call.generation.mounts.Tree()
	call.finish(0)
	fd, err := operandOf(call.Request)
	if err != nil {
		return nil //nolint:nilerr // the caller gets the kernel's answer
	}
	file, errFile := identity.Stat(fd, "")
	name, errName := os.Readlink(fsops.ProcPath(fd))
	unix.Close(fd)
	if errFile == nil && errName == nil && !debuggedHoldFile(call.paused, file) {
		outdated := []identity.Outdated{{File: file, Paths: []string{name}}}
		err := object.Repoint(g.scopeOf(call.paused), nil, outdated, func() error { return tree.Recache(name) })
		g.warn("preparing an open file for a hard link", err)
	}
	return nil
}
