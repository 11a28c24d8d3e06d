package sock

import (
	"errors"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ptrace"
)

// Maker makes sockets in a sandbox's network namespace, and owns them until Close.
type Maker struct {
	task   *ptrace.Task
	owned  map[Socket]bool
	unused map[Type][]Socket
	made   map[Type]int
}

// NewMaker has a task of the sandbox make the calls.
func NewMaker(task *ptrace.Task) *Maker {
	return &Maker{task: task, owned: map[Socket]bool{}, unused: map[Type][]Socket{}, made: map[Type]int{}}
}

// New gives a non-blocking socket.
func (m *Maker) New(t Type) (Socket, error) {
	if len(m.unused[t]) == 0 {
		if err := m.stock(t); err != nil {
			return -1, err
		}
	}
	s := m.unused[t][0]
	m.unused[t] = m.unused[t][1:]
	return s, nil
}

// stock makes more each time, since a trip to the task costs as much as several sockets.
func (m *Maker) stock(t Type) error {
	const most = 32
	calls := make([]ptrace.Call, min(1+m.made[t], most))
	m.made[t] += len(calls)
	var b ptrace.Batch
	for i := range calls {
		calls[i] = b.Call("make a socket", unix.SYS_SOCKET, t.Family, t.Kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, t.Protocol)
	}
	err := m.task.Run(&b)
	var fds []int
	for _, call := range calls {
		if fd := b.Result(call); fd >= 0 {
			fds = append(fds, fd)
		}
	}
	taken, errTake := m.Take(m.task, fds...)
	m.unused[t] = taken
	return errors.Join(err, errTake)
}

// Take moves descriptors out of a task.
func (m *Maker) Take(task *ptrace.Task, fds ...int) (taken []Socket, err error) {
	for _, fd := range fds {
		var local int
		if local, err = task.Take(fd); err != nil {
			break
		}
		taken = append(taken, m.own(local))
	}
	return taken, errors.Join(err, task.CloseAll(fds))
}

func (m *Maker) own(fd int) Socket {
	m.owned[Socket(fd)] = true
	return Socket(fd)
}

// Accept takes a connection that is waiting.
func (m *Maker) Accept(listener Socket) (s Socket, err error) {
	err = listener.nonBlocking(func() error {
		fd, _, errno := unix.Syscall6(unix.SYS_ACCEPT4, uintptr(listener), 0, 0, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0)
		if errno == 0 {
			s = m.own(int(fd))
		}
		return errorOf(errno)
	})
	return s, failed("accept a connection", err)
}

// Discard closes a socket now, which its peer will notice.
func (m *Maker) Discard(s Socket) {
	if m.owned[s] {
		delete(m.owned, s)
		unix.Close(int(s))
	}
}

// Release gives up a socket, for the caller to close.
func (m *Maker) Release(s Socket) int {
	delete(m.owned, s)
	return int(s)
}

// Abort discards a TCP socket with a reset, which leaves nothing in TIME_WAIT.
func (m *Maker) Abort(s Socket) {
	_ = unix.SetsockoptLinger(int(s), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	m.Discard(s)
}

// Close closes the helper's descriptor of every socket.
func (m *Maker) Close() {
	for s := range m.owned {
		m.Discard(s)
	}
}

// Detach gives up every socket, for the caller to close.
func (m *Maker) Detach() (fds []int) {
	for s := range m.owned {
		fds = append(fds, int(s))
	}
	clear(m.owned)
	clear(m.unused)
	return fds
}
