// Package holder keeps the stopped tasks that live outside every generation: the seed, anchors and templates.
//
// They are the helper's children, in its PID namespace and in an empty mount namespace, so no
// sandbox can see or signal them. They hold every capability and never run by themselves.
package holder

import (
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ptrace"
)

// LastPIDFD is a descriptor of ns_last_pid that every holder and init inherits. The file answers
// for the PID namespace of whoever reads or writes it.
const LastPIDFD = 4

// Holder is a child of the helper that tracers take turns with.
type Holder struct {
	// PID is its number in the helper's namespace.
	PID int

	mu    sync.Mutex // held from Grab until Park or Unlock; guards pidfd
	pidfd int
}

// Adopt makes a holder of a task that a holder has just forked. It counts as grabbed.
func Adopt(task *ptrace.Task) (*Holder, error) {
	pidfd, err := unix.PidfdOpen(task.ID, 0)
	if err != nil {
		task.Kill()
		return nil, fmt.Errorf("open a new process: %w", err)
	}
	h := &Holder{PID: task.ID, pidfd: pidfd}
	h.mu.Lock()
	return h, nil
}

// Grab waits for the holder's turn, and stops it under the tracer.
func (h *Holder) Grab(tracer *ptrace.Tracer) (*ptrace.Task, error) {
	h.mu.Lock()
	// The OOM killer may have ended it, and its number may since have gone to another process.
	err := ptrace.ErrGone
	var task *ptrace.Task
	if unix.PidfdSendSignal(h.pidfd, 0, nil, 0) == nil {
		tracer.Join(h.PID)
		task, err = tracer.Grab(h.PID)
	}
	if err != nil {
		h.mu.Unlock()
		return nil, err
	}
	return task, nil
}

// Park ends a turn, and leaves the holder stopped.
func (h *Holder) Park(task *ptrace.Task) error {
	defer h.mu.Unlock()
	return task.Park()
}

// Unlock ends a turn whose task the caller has let go, or killed.
func (h *Holder) Unlock() { h.mu.Unlock() }

// Fork gives a new holder, grabbed, with a copy-on-write copy of this one's memory.
func (h *Holder) Fork(tracer *ptrace.Tracer, flags int) (*Holder, *ptrace.Task, error) {
	task, err := h.Grab(tracer)
	if err != nil {
		return nil, nil, err
	}
	var b ptrace.Batch
	fork := AddFork(&b, flags)
	if err := errors.Join(task.Run(&b), h.Park(task)); err != nil {
		return nil, nil, err
	}
	child, err := Adopt(b.Child(fork))
	return child, b.Child(fork), err
}

// AddFork adds the call with which a holder forks another.
func AddFork(b *ptrace.Batch, flags int) ptrace.Call {
	return b.Clone("fork a stopped process", flags|unix.CLONE_PARENT, 0)
}

// Kill ends the holder and waits until it has gone. It must not be grabbed by the caller.
func (h *Holder) Kill() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.pidfd < 0 {
		return
	}
	// Freeing its memory yields the processor, but mildly: on a busy machine the dead would otherwise pile up.
	_ = unix.SchedSetAttr(h.PID, &unix.SchedAttr{Policy: unix.SCHED_BATCH, Nice: 3}, 0)
	_ = unix.PidfdSendSignal(h.pidfd, unix.SIGKILL, nil, 0)
	for {
		if _, err := unix.Poll([]unix.PollFd{{Fd: int32(h.pidfd), Events: unix.POLLIN}}, -1); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	unix.Close(h.pidfd)
	h.pidfd = -1
}

// Abandon kills a holder that the caller has grabbed.
func (h *Holder) Abandon(task *ptrace.Task) {
	task.Kill()
	h.Unlock()
	h.Kill()
}

// Carry starts, inside the generation of an init, a task that shares a holder's memory. It has the PID
// given, unless that is zero, and is the helper's child: only its own children can be adopted by the init.
// The holder must not share its memory yet: it joins the generation's time namespace, for good, since the clocks are mapped there.
func Carry(holder *ptrace.Task, initPID, pid int) (*ptrace.Task, error) {
	const inside, outside = 0, 1 // a holder's lowest free descriptors
	var b ptrace.Batch
	b.Call("open the sandbox's init", unix.SYS_PIDFD_OPEN, initPID)
	b.Call("open itself", unix.SYS_PIDFD_OPEN, holder.ID)
	b.Call("enter the PID and time namespaces", unix.SYS_SETNS, inside, unix.CLONE_NEWPID|unix.CLONE_NEWTIME)
	carry := b.Clone("carry memory into the sandbox", unix.CLONE_VM|unix.CLONE_PARENT, pid)
	b.Call("leave the PID namespace", unix.SYS_SETNS, outside, unix.CLONE_NEWPID)
	b.Call("close descriptors", unix.SYS_CLOSE_RANGE, inside, outside)
	if err := holder.Run(&b); err != nil {
		return nil, err
	}
	return b.Child(carry), nil
}

// AddEntry adds the calls with which a task from Carry joins the generation's other namespaces.
func AddEntry(b *ptrace.Batch) {
	b.Call("enter the sandbox", unix.SYS_SETNS, 0, unix.CLONE_NEWNS|unix.CLONE_NEWNET|unix.CLONE_NEWIPC|unix.CLONE_NEWUTS)
	b.Call("close descriptors", unix.SYS_CLOSE_RANGE, 0, -1)
}
