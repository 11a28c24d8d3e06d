// Package parked keeps the stopped processes that live outside every generation: the zygote, anchors and templates.
//
// They are the helper's children, in its PID namespace and in an empty mount namespace, so no
// sandbox can see or signal them. They hold every capability and never run by themselves.
package parked

import (
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ptrace"
)

// LastPIDFD is a descriptor of ns_last_pid that every parked process and init inherits. The file answers
// for the PID namespace of whoever reads or writes it.
const LastPIDFD = 4

// Process is a child of the helper that tracers take turns with.
type Process struct {
	// PID is its number in the helper's namespace.
	PID int

	mu    sync.Mutex // held from Grab until Park or Unlock; guards pidfd
	pidfd int
}

// Adopt makes a parked process of a task that a parked process has just forked. It counts as grabbed.
func Adopt(task *ptrace.Task) (*Process, error) {
	pidfd, err := unix.PidfdOpen(task.ID, 0)
	if err != nil {
		task.Kill()
		return nil, fmt.Errorf("open a new process: %w", err)
	}
	p := &Process{PID: task.ID, pidfd: pidfd}
	p.mu.Lock()
	return p, nil
}

// Grab waits until no other tracer has the process, and stops it under this one.
func (p *Process) Grab(tracer *ptrace.Tracer) (*ptrace.Task, error) {
	p.mu.Lock()
	// The OOM killer may have ended it, and its number may since have gone to another process.
	err := ptrace.ErrGone
	var task *ptrace.Task
	if unix.PidfdSendSignal(p.pidfd, 0, nil, 0) == nil {
		tracer.Join(p.PID)
		task, err = tracer.Grab(p.PID)
	}
	if err != nil {
		p.mu.Unlock()
		return nil, err
	}
	return task, nil
}

// IsAlive is false once the OOM killer has ended it. The caller must keep Kill away.
func (p *Process) IsAlive() bool {
	ended, _ := unix.Poll([]unix.PollFd{{Fd: int32(p.pidfd), Events: unix.POLLIN}}, 0)
	return ended <= 0
}

// Park undoes Grab, and leaves the process stopped.
func (p *Process) Park(task *ptrace.Task) error {
	defer p.mu.Unlock()
	return task.Park()
}

// Unlock undoes Grab once the caller has let the task go, or killed it.
func (p *Process) Unlock() { p.mu.Unlock() }

// Fork gives a new parked process, grabbed, with a copy-on-write copy of this one's memory.
func (p *Process) Fork(tracer *ptrace.Tracer, flags int) (*Process, *ptrace.Task, error) {
	task, err := p.Grab(tracer)
	if err != nil {
		return nil, nil, err
	}
	var b ptrace.Batch
	fork := AddFork(&b, flags)
	if err := errors.Join(task.Run(&b), p.Park(task)); err != nil {
		return nil, nil, err
	}
	child, err := Adopt(b.Child(fork))
	return child, b.Child(fork), err
}

// AddFork adds the call with which a parked process forks another.
func AddFork(b *ptrace.Batch, flags int) ptrace.Call {
	return b.Clone("fork a stopped process", flags|unix.CLONE_PARENT, 0)
}

// Kill ends the parked process and waits until it has gone. It must not be grabbed by the caller.
func (p *Process) Kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pidfd < 0 {
		return
	}
	// Freeing its memory yields the processor, but mildly: on a busy machine the dead would otherwise pile up.
	_ = unix.SchedSetAttr(p.PID, &unix.SchedAttr{Policy: unix.SCHED_BATCH, Nice: 3}, 0)
	_ = unix.PidfdSendSignal(p.pidfd, unix.SIGKILL, nil, 0)
	for {
		if _, err := unix.Poll([]unix.PollFd{{Fd: int32(p.pidfd), Events: unix.POLLIN}}, -1); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	unix.Close(p.pidfd)
	p.pidfd = -1
}

// Abandon kills a parked process that the caller has grabbed.
func (p *Process) Abandon(task *ptrace.Task) {
	task.Kill()
	p.Unlock()
	p.Kill()
}

// StartInside starts, inside the generation of an init, a task that shares a parked process's memory. It has the PID
// given, unless that is zero, and is the helper's child: only its own children can be adopted by the init.
// The parked process must not share its memory yet: it joins the generation's time namespace, for good, since the clocks are mapped there.
func StartInside(outer *ptrace.Task, initPID, pid int) (*ptrace.Task, error) {
	const inside, outside = 0, 1 // a parked process's lowest free descriptors
	var b ptrace.Batch
	b.Call("open the sandbox's init", unix.SYS_PIDFD_OPEN, initPID)
	b.Call("open itself", unix.SYS_PIDFD_OPEN, outer.ID)
	b.Call("enter the PID and time namespaces", unix.SYS_SETNS, inside, unix.CLONE_NEWPID|unix.CLONE_NEWTIME)
	start := b.Clone("carry memory into the sandbox", unix.CLONE_VM|unix.CLONE_PARENT, pid)
	b.Call("leave the PID namespace", unix.SYS_SETNS, outside, unix.CLONE_NEWPID)
	b.Call("close descriptors", unix.SYS_CLOSE_RANGE, inside, outside)
	if err := outer.Run(&b); err != nil {
		return nil, err
	}
	return b.Child(start), nil
}

// AddEntry adds the calls with which a task from StartInside joins the generation's other namespaces.
func AddEntry(b *ptrace.Batch) {
	b.Call("enter the sandbox", unix.SYS_SETNS, 0, unix.CLONE_NEWNS|unix.CLONE_NEWNET|unix.CLONE_NEWIPC|unix.CLONE_NEWUTS)
	b.Call("close descriptors", unix.SYS_CLOSE_RANGE, 0, -1)
}
