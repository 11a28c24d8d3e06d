package object

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// socketCaller is who made a call on a Unix socket. The kernel notes that, and only by making the
// call again as the same process and user does a copy get the same SO_PEERCRED.
type socketCaller struct {
	// process indexes Scope.Processes. It is negative for one that has ended, whose part init takes.
	process int `stored:"process"`
	uid     int `stored:"uid"`
	gid     int `stored:"gid"`
}

func (c *capturer) caller(creds *unix.Ucred) *socketCaller {
	process := slices.IndexFunc(c.scope.Processes, func(p *Process) bool { return p.Task.ID == int(creds.Pid) })
	return &socketCaller{process: process, uid: int(creds.Uid), gid: int(creds.Gid)}
}

func (c *capturer) callerOf(p *Process) (*socketCaller, error) {
	status, err := procfs.ReadFields(p.Task.ID, "status")
	if err != nil {
		return nil, err
	}
	const effective = 1
	return c.caller(&unix.Ucred{
		Pid: int32(p.Task.ID), Uid: uint32(status.Integers("Uid")[effective]), Gid: uint32(status.Integers("Gid")[effective]),
	}), nil
}

// task is init if the caller is nil.
func (a *socketCaller) task(scope *Scope) *ptrace.Task {
	if a == nil || a.process < 0 {
		return scope.Init
	}
	return scope.Processes[a.process].Task
}

// pid is as the sandbox sees it.
func (a *socketCaller) pid(scope *Scope) int {
	if a.process < 0 {
		return 1
	}
	return scope.Processes[a.process].PID
}

// run gives the caller some of the helper's descriptors, and has it make calls on them.
// A failure may leave it as another user, and is the end of the restore.
func (a *socketCaller) run(scope *Scope, locals []int, calls func(b *ptrace.Batch, fds []int)) (*ptrace.Batch, error) {
	task := a.task(scope)
	fds, err := task.Give(locals)
	if err != nil {
		return nil, err
	}
	b := &ptrace.Batch{}
	other := a != nil && (a.uid != 0 || a.gid != 0)
	var dumpable ptrace.Call
	if other {
		dumpable = b.Call("read the dumpable flag", unix.SYS_PRCTL, unix.PR_GET_DUMPABLE)
		b.Call("take a socket's group", unix.SYS_SETRESGID, -1, a.gid, -1)
		b.Call("take a socket's user", unix.SYS_SETRESUID, -1, a.uid, -1)
		b.Try(unix.SYS_SETFSUID, 0) // the file's mode may have changed since
	}
	calls(b, fds)
	if other {
		b.Call("leave a socket's user", unix.SYS_SETRESUID, -1, 0, -1)
		b.Call("leave a socket's group", unix.SYS_SETRESGID, -1, 0, -1)
	}
	for _, fd := range fds {
		b.Try(unix.SYS_CLOSE, fd)
	}
	if err = task.Run(b); other && b.Result(dumpable) == 1 {
		_, errFlag := task.Do("set the dumpable flag", unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 1)
		err = errors.Join(err, errFlag)
	}
	return b, err
}
