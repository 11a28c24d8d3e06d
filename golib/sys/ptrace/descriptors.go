package ptrace

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
)

// MaxRights is the kernel's SCM_MAX_FD.
const MaxRights = 253

// PidFD gives a pidfd of a task that leads its thread group. It lasts until the task is let go.
func (t *Task) PidFD() (int, error) {
	if t.pidfd < 0 {
		pidfd, err := unix.PidfdOpen(t.ID, 0)
		if err != nil {
			return -1, fmt.Errorf("open process %d: %w", t.ID, err)
		}
		t.pidfd = pidfd
	}
	return t.pidfd, nil
}

// Take gives the helper a descriptor for the same open file description as the task's fd.
// The task must lead its thread group.
func (t *Task) Take(fd int) (int, error) {
	pidfd, err := t.PidFD()
	if err != nil {
		return -1, err
	}
	local, err := unix.PidfdGetfd(pidfd, fd, 0)
	if err != nil {
		return -1, fmt.Errorf("take descriptor %d of process %d: %w", fd, t.ID, err)
	}
	return local, nil
}

// Give copies the helper's descriptors into the task, close-on-exec, and returns their numbers there.
// It needs no capability in the task. On failure the task holds none of them.
func (t *Task) Give(fds []int) ([]int, error) {
	if len(fds) == 0 {
		return nil, nil
	}
	var opening Batch
	at := opening.Reserve(8)
	opening.Call("make a socket pair", unix.SYS_SOCKETPAIR, unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0, at)
	if err := t.Run(&opening); err != nil {
		return nil, err
	}
	pair := Get[[2]int32](&opening, at)

	var b Batch
	controls, err := t.sendRights(&b, int(pair[0]), int(pair[1]), fds)
	b.Try(unix.SYS_CLOSE, int(pair[0]))
	b.Try(unix.SYS_CLOSE, int(pair[1]))
	if runErr := t.Run(&b); runErr != nil {
		return nil, runErr
	}
	var given []int
	for _, control := range controls {
		header := Get[unix.Cmsghdr](&b, control)
		for offset := unix.CmsgLen(0); offset < int(header.Len); offset += 4 {
			given = append(given, int(Get[int32](&b, control+offset)))
		}
	}
	if err == nil && len(given) < len(fds) {
		err = unix.EMFILE
	}
	if err != nil {
		_ = t.CloseAll(given)
		return nil, fmt.Errorf("give descriptors to process %d: %w", t.ID, err)
	}
	return given, nil
}

// sendRights sends fds into the task's socket pair, and adds the calls that receive them.
func (t *Task) sendRights(b *Batch, sender, receiver int, fds []int) (controls []int, err error) {
	local, err := t.Take(sender)
	if err != nil {
		return nil, err
	}
	defer unix.Close(local)
	for chunk := range slices.Chunk(fds, MaxRights) {
		rights := unix.UnixRights(chunk...)
		if err := unix.Sendmsg(local, nil, rights, nil, unix.MSG_DONTWAIT); errors.Is(err, unix.ETOOMANYREFS) {
			return controls, fault.New(fault.LimitExceeded, "this user's programs have more in flight on their sockets than ulimit -n: %w", err)
		} else if err != nil {
			return controls, err
		}
		message := struct{ name, nameSize, vectors, vectorCount, control, controlSize, flags int }{
			control: b.Reserve(len(rights)), controlSize: len(rights),
		}
		b.Try(unix.SYS_RECVMSG, receiver, Put(b, &message), unix.MSG_CMSG_CLOEXEC|unix.MSG_DONTWAIT)
		controls = append(controls, message.control)
	}
	return controls, nil
}

// CloseAll closes descriptors of the task.
func (t *Task) CloseAll(fds []int) error {
	var b Batch
	for _, fd := range fds {
		b.Try(unix.SYS_CLOSE, fd)
	}
	return t.Run(&b)
}
