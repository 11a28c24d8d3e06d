package sock

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Message is a datagram, or a stretch of a Unix stream.
type Message struct {
	Data []byte  `stored:"Data"`
	From Address `stored:"From"`
	// To is the address that a UDP datagram was sent to.
	To Address `stored:"To"`
	// Rights are the helper's copies of descriptors in flight, which the caller must close.
	Rights []int `stored:"Rights"`
	// Sender is nil if the kernel did not note one.
	Sender *unix.Ucred `stored:"Sender"`

	// header is the control messages that give a UDP datagram its TTL and TOS again.
	header []byte `stored:"header"`

	size      int      `stored:"size"` // of all the datagram
	real      bool     `stored:"real"` // and not the end of the file
	truncated bool     `stored:"truncated"`
	stamp     [16]byte `stored:"stamp"`
	hadRights bool     `stored:"hadRights"` // and they have been closed
}

// Unreadable is state that cannot be read as things stand. Its text completes "a socket with".
type Unreadable string

func (u Unreadable) Error() string { return string(u) }

const errUrgent = Unreadable("urgent data")

// controlSize has room for SCM_MAX_FD descriptors, and whatever else the program has asked for.
const controlSize = 4096

// peek reads at an offset, or from the start if that is negative.
func (s Socket) peek(offset int, buffer []byte, flags int) (m Message, err error) {
	if err := s.SetInt(unix.SOL_SOCKET, unix.SO_PEEK_OFF, offset); err != nil {
		return m, err
	}
	return s.receive(buffer, flags|unix.MSG_PEEK)
}

func (s Socket) receive(buffer []byte, flags int) (m Message, err error) {
	var from addressBuffer
	control := make([]byte, controlSize)
	vector := unix.Iovec{Base: unsafe.SliceData(buffer), Len: uint64(len(buffer))}
	header := unix.Msghdr{Name: &from[0], Namelen: uint32(len(from)), Iov: &vector, Iovlen: 1, Control: &control[0], Controllen: controlSize}
	n, _, errno := unix.Syscall(unix.SYS_RECVMSG, uintptr(s), uintptr(unsafe.Pointer(&header)), uintptr(flags|unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC))
	if errno != 0 {
		return m, failed("read a socket's queue", errno)
	}
	m = Message{size: int(n), Data: buffer[:min(int(n), len(buffer))], From: addressOf(from[:header.Namelen])}
	m.truncated = header.Flags&unix.MSG_CTRUNC != 0
	controls, err := unix.ParseSocketControlMessage(control[:header.Controllen])
	for i := range controls {
		m.note(&controls[i])
	}
	return m, err
}

func (m *Message) note(control *unix.SocketControlMessage) {
	switch [2]int32{control.Header.Level, control.Header.Type} {
	case [2]int32{unix.SOL_SOCKET, unix.SCM_RIGHTS}:
		m.Rights, _ = unix.ParseUnixRights(control)
	case [2]int32{unix.SOL_SOCKET, unix.SO_TIMESTAMPNS_OLD}:
		copy(m.stamp[:], control.Data)
	case [2]int32{unix.SOL_SOCKET, unix.SCM_PIDFD}:
		unix.Close(int(int32(word(control.Data))))
	case [2]int32{unix.SOL_SOCKET, unix.SCM_CREDENTIALS}:
		m.real = true
		if sender, err := unix.ParseUnixCredentials(control); err == nil && sender.Pid != 0 {
			m.Sender = sender
		}
	case [2]int32{unix.SOL_IP, unix.IP_ORIGDSTADDR}, [2]int32{unix.SOL_IPV6, unix.IPV6_ORIGDSTADDR}:
		m.real, m.To = true, addressOf(control.Data)
	case [2]int32{unix.SOL_IP, unix.IP_TTL}, [2]int32{unix.SOL_IP, unix.IP_TOS},
		[2]int32{unix.SOL_IPV6, unix.IPV6_HOPLIMIT}, [2]int32{unix.SOL_IPV6, unix.IPV6_TCLASS}:
		padded := make([]byte, unix.CmsgSpace(len(control.Data)))
		_, _ = binary.Encode(padded, binary.NativeEndian, control.Header)
		copy(padded[unix.CmsgLen(0):], control.Data)
		m.header = append(m.header, padded...)
	case [2]int32{unix.SOL_TCP, unix.TCP_CM_INQ}:
		m.size = int(word(control.Data))
	}
}

func (m *Message) closeRights() {
	for _, fd := range m.Rights {
		unix.Close(fd)
	}
}

var udpDetails = join(
	options(unix.SOL_IP, 0, unix.IP_RECVORIGDSTADDR, unix.IP_RECVTTL, unix.IP_RECVTOS),
	options(unix.SOL_IPV6, 0, unix.IPV6_RECVORIGDSTADDR, unix.IPV6_RECVHOPLIMIT, unix.IPV6_RECVTCLASS),
)

// peeking does work that moves the peek offset, with options on that describe each message.
func (s Socket) peeking(t Type, work func() ([]Message, error)) (all []Message, err error) {
	before, _ := unix.GetsockoptInt(int(s), unix.SOL_SOCKET, unix.SO_PEEK_OFF)
	read := func() (err error) {
		all, err = work()
		return err
	}
	details := udpDetails
	if t.Family == unix.AF_UNIX {
		details = options(unix.SOL_SOCKET, 0, unix.SO_PASSCRED)
	}
	for _, o := range details {
		inner := read
		read = func() error { return s.with(o.level, o.name, 1, inner) }
	}
	err = read()
	if err == nil && slices.ContainsFunc(all, func(m Message) bool { return m.truncated }) {
		err = failed("copy descriptors in flight", unix.EMFILE)
	}
	if err = errors.Join(err, s.SetInt(unix.SOL_SOCKET, unix.SO_PEEK_OFF, before)); err != nil {
		for _, m := range all {
			m.closeRights()
		}
		return nil, err
	}
	return all, nil
}

// PeekStream copies a Unix stream's unread data, split where the sender changes and around descriptors.
func (s Socket) PeekStream(t Type) ([]Message, error) {
	if s.Shows(unix.POLLPRI) {
		return nil, errUrgent
	}
	// A read past the end would use up a pending error.
	data := make([]byte, s.Count(unix.SIOCINQ))
	if len(data) == 0 {
		return nil, nil
	}
	return s.peeking(t, func() (all []Message, err error) {
		for offset := 0; offset < len(data); {
			m, err := s.peek(offset, data[offset:], 0)
			if errors.Is(err, unix.EAGAIN) || err == nil && m.size == 0 {
				err = errUrgent
			}
			if err != nil {
				return all, err
			}
			if plain := s.bytesBeforeRights(offset, m); plain > 0 {
				all = append(all, Message{Data: m.Data[:plain], Sender: m.Sender})
				m.Data = m.Data[plain:]
			}
			all, offset = append(all, m), offset+m.size
		}
		return all, nil
	})
}

// bytesBeforeRights finds where the write that has the descriptors starts: a peek joins earlier writes
// to it, and brings its descriptors however short the buffer. But if the buffer's last byte is at a bad
// address, the kernel stops at the write that it cannot copy whole, and counts those before it.
func (s Socket) bytesBeforeRights(offset int, m Message) int {
	if len(m.Rights) == 0 || s.SetInt(unix.SOL_SOCKET, unix.SO_PEEK_OFF, offset) != nil {
		return 0
	}
	vectors := [2]unix.Iovec{{Base: &m.Data[0], Len: uint64(m.size - 1)}, {Base: nil, Len: 1}}
	header := unix.Msghdr{Iov: &vectors[0], Iovlen: 2}
	n, _, errno := unix.Syscall(unix.SYS_RECVMSG, uintptr(s), uintptr(unsafe.Pointer(&header)), unix.MSG_PEEK|unix.MSG_DONTWAIT)
	if errno != 0 {
		return 0
	}
	return int(n)
}

// PeekDatagrams copies the queue of a UDP socket, or of a Unix socket that keeps message boundaries.
func (s Socket) PeekDatagrams(t Type, seen *Seen) (all []Message, err error) {
	if s.Shows(unix.POLLERR) { // any read would use the error up
		if s.Count(unix.SIOCINQ) > 0 || t.Kind == unix.SOCK_DGRAM && s.Shows(unix.POLLIN) {
			err = Unreadable("both an error and datagrams waiting")
		}
		return nil, err
	}
	if !s.Shows(unix.POLLIN) {
		return seen.complete(nil)
	}
	return s.peeking(t, func() (all []Message, err error) {
		err = s.stamping(func() error {
			shown, errPeek := s.datagrams()
			all, err = seen.complete(shown)
			return cmp.Or(errPeek, err)
		})
		return all, err
	})
}

func (s Socket) datagrams() (all []Message, err error) {
	buffer := make([]byte, max(64<<10, s.Count(unix.SIOCINQ)))
	for offset := -1; ; {
		m, err := s.peek(offset, buffer, unix.MSG_TRUNC)
		if errors.Is(err, unix.EAGAIN) || err == nil && !m.real {
			return all, nil
		}
		if err != nil {
			return all, err
		}
		if m.size > len(buffer) {
			m.closeRights()
			buffer = make([]byte, m.size)
			continue
		}
		m.Data = slices.Clone(m.Data)
		all, offset = append(all, m), max(offset, 0)+m.size
	}
}
