package seccomp

import (
	"context"
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/log"
)

// Request is a call that waits for the helper's answer: struct seccomp_notif. If its thread is
// stopped meanwhile, the request lapses and the thread makes the call again afterwards.
type Request struct {
	id uint64
	// Task is the caller's number in the helper's PID namespace.
	Task    int32
	_       uint32
	Number  int32
	_       uint32
	Address uint64
	Args    [6]uint64
}

// Listener receives the requests of every sandbox.
type Listener int

// Serve passes each request to handle, which must answer it or stop its thread. It may block. Serve returns at once.
func (l Listener) Serve(handle func(*Request)) {
	// Since Linux 6.6, caller and listener can hand the processor straight to each other.
	_ = unix.IoctlSetInt(int(l), unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	// The thread that takes a request also answers it, since a handover costs more than most answers do.
	const mostIdle = 2
	var idle atomic.Int32
	var receive func()
	receive = func() {
		for request := l.receive(); request != nil; request = l.receive() {
			if idle.Add(-1) == 0 {
				idle.Add(1)
				fault.Go(receive, nil)
			}
			l.handleSafely(handle, request)
			if idle.Add(1) > mostIdle {
				idle.Add(-1)
				return
			}
		}
	}
	idle.Add(1)
	fault.Go(receive, nil)
}

// handleSafely logs a panic, and fails the call that caused it.
func (l Listener) handleSafely(handle func(*Request), request *Request) {
	var err error
	defer func() {
		if err != nil {
			l.Fail(request, unix.EIO)
		}
	}()
	defer fault.Recover(&err)
	handle(request)
}

// receive gives nil once no request can come.
func (l Listener) receive() *Request {
	for {
		request := &Request{}
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l), unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(request)))
		switch {
		case errno == 0:
			return request
		case l.abandoned():
			return nil
		case errno != unix.EINTR && errno != unix.ENOENT:
			log.Failure(context.Background(), "receiving the sandboxes' system calls", errno)
			return nil
		}
	}
}

// abandoned is true once no process has the filter.
func (l Listener) abandoned() bool {
	state := []unix.PollFd{{Fd: int32(l)}}
	_, _ = unix.Poll(state, 0)
	return state[0].Revents&unix.POLLHUP != 0
}

// Waiting reports whether the caller still waits for an answer.
func (l Listener) Waiting(request *Request) bool {
	for {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l), unix.SECCOMP_IOCTL_NOTIF_ID_VALID, uintptr(unsafe.Pointer(&request.id)))
		if errno != unix.EINTR {
			return errno == 0
		}
	}
}

// addition is struct seccomp_notif_addfd.
type addition struct {
	id                            uint64
	flags, source, target, status uint32
}

// Give copies a descriptor into the caller, which goes on waiting, and gives its number there.
func (l Listener) Give(request *Request, fd int) (int, error) {
	return l.add(request, &addition{id: request.id, source: uint32(fd)})
}

// Replace is Give, in the place of a descriptor that the caller has.
func (l Listener) Replace(request *Request, target, fd int, closeOnExec bool) error {
	added := &addition{id: request.id, flags: unix.SECCOMP_ADDFD_FLAG_SETFD, source: uint32(fd), target: uint32(target)}
	if closeOnExec {
		added.status = unix.O_CLOEXEC
	}
	_, err := l.add(request, added)
	return err
}

func (l Listener) add(request *Request, added *addition) (int, error) {
	for {
		given, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l), unix.SECCOMP_IOCTL_NOTIF_ADDFD, uintptr(unsafe.Pointer(added)))
		if errno == 0 {
			return int(given), nil
		} else if errno != unix.EINTR {
			return -1, fmt.Errorf("give a descriptor to task %d: %w", request.Task, errno)
		}
	}
}

// Continue lets the kernel make the call.
func (l Listener) Continue(request *Request) {
	l.answer(request, 0, 0, unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE)
}

// Return ends the call with a result, as if it had been made.
func (l Listener) Return(request *Request, result int64) { l.answer(request, result, 0, 0) }

// Fail ends the call with an error.
func (l Listener) Fail(request *Request, errno unix.Errno) { l.answer(request, 0, -int32(errno), 0) }

func (l Listener) answer(request *Request, value int64, errno int32, flags uint32) {
	response := struct {
		id    uint64
		value int64
		errno int32
		flags uint32
	}{id: request.id, value: value, errno: errno, flags: flags}
	for {
		_, _, failure := unix.Syscall(unix.SYS_IOCTL, uintptr(l), unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&response)))
		switch failure {
		case unix.EINTR:
			continue
		case 0, unix.ENOENT: // the request may have lapsed
		default:
			log.Failure(context.Background(), "answering a sandbox's system call", failure)
		}
		return
	}
}
