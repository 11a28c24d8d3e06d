package procsd

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/procs/object"
	"deltabox/golib/procs/parked"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/procs/task"
	"deltabox/golib/sys/accounts"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/wire"
)

// spawnLimit bounds an exec that the workload can stall, with a lease on the program for instance.
const spawnLimit = time.Minute

func (s *Service) spawn(ctx context.Context, request procsrpc.SpawnRequest) (procsrpc.Spawned, []int, error) {
	user := &request.Command.User
	if err := accounts.CheckIDs(user.UID, user.GID); err != nil {
		return procsrpc.Spawned{}, nil, err
	}
	// A group that cannot exist here owns no file.
	user.Groups = slices.DeleteFunc(user.Groups, func(id int) bool { return !ids.Possible(ids.Owner{GID: id}) })
	var ends hostEnds
	var pid int
	err := s.with(request.Generation, func(tracer *ptrace.Tracer, g *generation, init *ptrace.Task) (err error) {
		g.logAs(ctx)
		g.terminals.Prune()
		g.filling.Wait() // a new process would not be watched, and could look at those that are
		if err := g.limits.CheckRoom(); err != nil {
			return err
		}
		defer tracer.Limit(spawnLimit)()
		start := g.startPlain
		if request.Command.Anchored {
			start = g.startAnchored
		}
		pid, err = start(tracer, init, &request.Command, &ends)
		return g.limits.Explain(err)
	})
	if err != nil {
		ends.close()
		if refused := (*driver.NotExecuted)(nil); errors.As(err, &refused) {
			return procsrpc.Spawned{Refused: refused}, nil, nil
		}
		return procsrpc.Spawned{}, nil, err
	}
	return procsrpc.Spawned{PID: pid, Channels: ends.Channels}, ends.fds, nil
}

func (g *generation) startPlain(_ *ptrace.Tracer, init *ptrace.Task, command *driver.Command, ends *hostEnds) (int, error) {
	var forking ptrace.Batch
	fork := forking.Clone("start a process", 0, 0)
	if err := init.Run(&forking); err != nil {
		return 0, err
	}
	child := forking.Child(fork)
	b, err := g.giveDescriptors(child, command, ends)
	if err != nil {
		return 0, err
	}
	if err := execute(child, b, command); err != nil {
		return 0, err
	}
	child.Mask = 0
	return forking.Result(fork), child.Resume()
}

// startAnchored executes the program in a parked process, and carries that memory into the sandbox before
// its first instruction. Nothing is copied, and the parked process never runs the program.
func (g *generation) startAnchored(tracer *ptrace.Tracer, init *ptrace.Task, command *driver.Command, ends *hostEnds) (int, error) {
	held, outside, err := g.service.zygote.Fork(tracer, 0)
	if err != nil {
		return 0, err
	}
	child, pid, err := g.loadAndCarry(outside, init, command)
	if err != nil {
		held.Abandon(outside)
		return 0, err
	}
	start := outside.Registers
	if err := errors.Join(held.Park(outside), g.addAnchor(child.ID, pid, held)); err != nil {
		return 0, err
	}
	b, err := g.giveDescriptors(child, command, ends)
	if err != nil {
		return 0, err
	}
	b.Call("set the name", unix.SYS_PRCTL, unix.PR_SET_NAME, b.String(path.Base(command.Path)))
	if err := child.Run(b); err != nil {
		return 0, blame(err)
	}
	return pid, child.ResumeAs(&start, 0)
}

func (g *generation) loadAndCarry(outside, init *ptrace.Task, command *driver.Command) (child *ptrace.Task, pid int, err error) {
	enterMounts := func(of int) *ptrace.Batch {
		var b ptrace.Batch
		b.Call("open a process", unix.SYS_PIDFD_OPEN, of)
		b.Call("enter a mount namespace", unix.SYS_SETNS, 0, unix.CLONE_NEWNS)
		b.Call("close a descriptor", unix.SYS_CLOSE, 0)
		return &b
	}
	if err := execute(outside, enterMounts(init.ID), command); err != nil {
		return nil, 0, err
	}
	if err := outside.NeedStub(); err != nil {
		return nil, 0, err
	}
	if err := outside.Run(enterMounts(g.service.zygote.PID)); err != nil {
		return nil, 0, err
	}
	between, err := parked.StartInside(outside, init.ID, 0)
	if err != nil {
		return nil, 0, err
	}
	defer between.Kill() // init then adopts the child
	var b ptrace.Batch
	parked.AddEntry(&b)
	fork := b.Clone("start a process", unix.CLONE_VM, 0)
	err = between.Run(&b)
	return b.Child(fork), b.Result(fork), err
}

// blame marks a failed call as the command's fault, not the sandbox's.
func blame(err error) error {
	if errno := unix.Errno(0); errors.As(err, &errno) {
		return fault.New(fault.OS, "%w", err)
	}
	return err
}

// giveDescriptors gives a new process its descriptors, and returns the batch that finishes the job.
func (g *generation) giveDescriptors(child *ptrace.Task, command *driver.Command, ends *hostEnds) (*ptrace.Batch, error) {
	var targets, locals []int
	defer func() { closeAll(locals) }()
	for _, pipe := range command.Pipes {
		inner, err := g.newChannel(pipe, ends)
		if err != nil {
			return nil, err
		}
		targets, locals = append(targets, pipe.FD), append(locals, inner)
	}
	if command.Terminal != nil {
		slave, err := g.newTerminal(command, ends)
		if err != nil {
			return nil, err
		}
		targets, locals = append(targets, 0), append(locals, slave)
	}
	given, err := child.Give(locals)
	if err != nil {
		return nil, err
	}
	// Everything is first moved above the targets, so that placing one cannot close another.
	above := slices.Max(slices.Concat(targets, given, []int{parked.LastPIDFD})) + 1
	b := &ptrace.Batch{}
	for i, fd := range given {
		b.Call("move a descriptor", unix.SYS_DUP3, fd, above+i, 0)
	}
	b.Call("close descriptors", unix.SYS_CLOSE_RANGE, 0, above-1)
	// As with su, a user starts in a directory even if it is closed to them. The task still has the helper's rights, so it
	// follows none of the links in /proc.
	if command.User.UID != 0 {
		how := unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY, Resolve: unix.RESOLVE_NO_MAGICLINKS}
		b.Call("enter "+command.Dir, unix.SYS_OPENAT2, unix.AT_FDCWD, b.String(command.Dir), ptrace.Put(b, &how), unix.SizeofOpenHow)
		b.Call("enter "+command.Dir, unix.SYS_FCHDIR, 0)
		b.Call("close a descriptor", unix.SYS_CLOSE, 0)
	}
	for range 3 {
		b.Call("open /dev/null", unix.SYS_OPEN, b.String("/dev/null"), unix.O_RDWR)
	}
	for i, fd := range targets {
		b.Call("place a descriptor", unix.SYS_DUP3, above+i, fd, 0)
	}
	if command.Terminal != nil {
		b.Call("place a descriptor", unix.SYS_DUP3, 0, 1, 0)
	}
	if command.MergeOutput || command.Terminal != nil {
		b.Call("place a descriptor", unix.SYS_DUP3, 1, 2, 0)
	}
	b.Call("close descriptors", unix.SYS_CLOSE_RANGE, above, -1)
	b.Call("start a session", unix.SYS_SETSID)
	if command.Terminal != nil {
		b.Call("take a controlling terminal", unix.SYS_IOCTL, 0, unix.TIOCSCTTY, 0)
	}
	b.Call("set the open-file limit", unix.SYS_SETRLIMIT, unix.RLIMIT_NOFILE, ptrace.Put(b, &g.service.zygote.FileLimit))
	task.DropPrivileges(b, command.User)
	if command.User.UID == 0 {
		b.Call("enter "+command.Dir, unix.SYS_CHDIR, b.String(command.Dir))
	}
	// The limits follow the change of user: after one made beyond RLIMIT_NPROC, the kernel refuses exec.
	return b, g.service.defaults.Give(child, b)
}

// newChannel makes a pipe, adds the host's end to ends, and gives the command's.
func (g *generation) newChannel(pipe driver.Pipe, ends *hostEnds) (int, error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return -1, fmt.Errorf("make a pipe: %w", err)
	}
	outer, inner := fds[0], fds[1]
	if pipe.Input {
		outer, inner = inner, outer
	}
	if err := g.addChannel(object.HostEnd{Channel: object.Channel{ID: pipe.Channel, Input: pipe.Input}, FD: outer}, ends); err != nil {
		unix.Close(inner)
		return -1, err
	}
	return inner, nil
}

// newTerminal makes a command's terminal, adds the host's ends to ends, and gives the slave.
func (g *generation) newTerminal(command *driver.Command, ends *hostEnds) (int, error) {
	outer, slave, err := object.NewHostTerminal(g.mounts.Tree(), command.Terminal, command.User)
	for _, end := range outer {
		err = errors.Join(err, g.addChannel(end, ends))
	}
	if err != nil {
		fsops.Close(slave)
		return -1, err
	}
	return slave, nil
}

// addChannel takes over the host's end, even on failure.
func (g *generation) addChannel(end object.HostEnd, ends *hostEnds) error {
	ends.add(end.ID, end.FD)
	var stat unix.Stat_t
	if err := unix.Fstat(end.FD, &stat); err != nil {
		return fmt.Errorf("prepare a channel: %w", err)
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFCHR {
		return g.terminals.Keep(end)
	}
	_, err := unix.FcntlInt(uintptr(end.FD), unix.F_SETFL, unix.O_NONBLOCK)
	// Opening /dev/stdout checks the pipe's mode, and the command may be another user's.
	if err = errors.Join(err, unix.Fchmod(end.FD, 0o666)); err != nil {
		return fmt.Errorf("prepare a pipe: %w", err)
	}
	g.channels[stat.Ino] = end.Channel
	return nil
}

func (s *Service) signal(request procsrpc.SignalRequest) (wire.None, error) {
	return true, s.with(request.Generation, func(_ *ptrace.Tracer, _ *generation, init *ptrace.Task) error {
		_, err := init.Do("send a signal", unix.SYS_KILL, request.PID, int(request.Signal))
		return blame(err)
	})
}
