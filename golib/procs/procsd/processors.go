package procsd

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/seccomp"
	"deltabox/golib/procs/task"
	"deltabox/golib/procs/tree"
	"deltabox/golib/sys/cpus"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// A sandbox is held to its processors by affinity, which needs no cgroup. Saved processes have theirs as if there were
// no such limit, so that any sandbox can wake them on its own processors.

// holdToProcessors takes a generation that has not run yet, and the processes that have been restored in it.
func (g *generation) holdToProcessors(own cpus.Set, restored []*task.Rebuilt) error {
	if own.IsEmpty() {
		return nil
	}
	err := errors.Join(g.mounts.ShowProcessors(own), own.Give(g.init.PID)) // commands are forks of init
	for _, p := range restored {
		for _, t := range p.Tasks {
			affinity, errRead := cpus.Of(t.ID)
			err = errors.Join(err, errRead, affinity.Moved(g.service.defaults.Processors(), own).Give(t.ID))
		}
	}
	if err != nil {
		return fmt.Errorf("hold the sandbox to the processors %v: %w", own, err)
	}
	g.processors = own
	return nil
}

// admitToProcessors is for a new process that is no fork of init.
func (g *generation) admitToProcessors(pid int) error {
	if g.processors.IsEmpty() {
		return nil
	}
	return g.processors.Give(pid)
}

// forgetProcessors takes the limit out of a process's record.
func (g *generation) forgetProcessors(record *task.Process) {
	if !g.processors.IsEmpty() {
		record.MoveAffinities(g.processors, g.service.defaults.Processors())
	}
}

// answerAffinity takes a sched_setaffinity, which gets no more than the sandbox's processors. If it names none of them,
// it gets as many of them: a fork's programs remember the processors of its source.
func (g *generation) answerAffinity(request *seccomp.Request) {
	listener, own := g.service.listener, g.processors
	if own.IsEmpty() {
		listener.Continue(request)
		return
	}
	asked, err := askedAffinity(request)
	host := g.service.defaults.Processors()
	granted := asked.And(own)
	switch {
	case err != nil:
		listener.Fail(request, unix.EFAULT)
	case granted == asked:
		listener.Continue(request)
	case granted.IsEmpty() && asked.And(host).IsEmpty():
		listener.Fail(request, unix.EINVAL)
	case granted.IsEmpty():
		g.setAffinity(request, asked.Moved(host, own))
	default:
		g.setAffinity(request, granted)
	}
}

func askedAffinity(request *seccomp.Request) (asked cpus.Set, _ error) {
	memory, err := procfs.Open(int(request.Task), "mem", unix.O_RDONLY)
	if err != nil {
		return asked, err
	}
	defer unix.Close(memory)
	mask := ptrace.Bytes(&asked)
	mask = mask[:min(int(uint32(request.Args[1])), len(mask))]
	if n, err := unix.Pread(memory, mask, int64(request.Args[2])); err != nil || n < len(mask) {
		return asked, unix.EFAULT
	}
	return asked, nil
}

// setAffinity leaves the call to init, for which the number of a task means what it does for the caller.
func (g *generation) setAffinity(request *seccomp.Request, granted cpus.Set) {
	listener, target := g.service.listener, int(int32(request.Args[0]))
	var err error
	switch target {
	case 0:
		g.whileWaiting(request, func() { err = granted.Give(int(request.Task)) })
	case tree.InitPID:
		err = unix.EPERM
	default:
		err = g.box.with(func(_ *ptrace.Tracer, _ *generation, init *ptrace.Task) error {
			if !listener.Waiting(request) {
				return nil
			}
			var b ptrace.Batch
			b.Call("set an affinity", unix.SYS_SCHED_SETAFFINITY, target, int(unsafe.Sizeof(granted)), ptrace.Put(&b, &granted))
			return init.Run(&b)
		})
	}
	if errno := unix.EINVAL; err != nil {
		errors.As(err, &errno)
		listener.Fail(request, errno)
	} else {
		listener.Return(request, 0)
	}
}
