package sock

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// State is a TCP state.
type State uint8

// The states that are told apart by name.
const (
	Established State = unix.BPF_TCP_ESTABLISHED
	SynSent     State = unix.BPF_TCP_SYN_SENT
	SynReceived State = unix.BPF_TCP_SYN_RECV
	Closed      State = unix.BPF_TCP_CLOSE
	Listening   State = unix.BPF_TCP_LISTEN
)

// SentFIN is true once this end of a live connection has been shut for writing.
func (s State) SentFIN() bool {
	return s == unix.BPF_TCP_FIN_WAIT1 || s == unix.BPF_TCP_FIN_WAIT2 || s == unix.BPF_TCP_CLOSING || s == unix.BPF_TCP_LAST_ACK
}

// GotFIN is true once all that the other end of a live connection will ever send has arrived.
func (s State) GotFIN() bool {
	return s == unix.BPF_TCP_CLOSE_WAIT || s == unix.BPF_TCP_CLOSING || s == unix.BPF_TCP_LAST_ACK
}

// Info is TCP_INFO.
func (s Socket) Info() (*unix.TCPInfo, error) {
	info, err := unix.GetsockoptTCPInfo(int(s), unix.SOL_TCP, unix.TCP_INFO)
	return info, failed("read a TCP socket's state", err)
}

// HasUpperLayer is true of a socket that has been handed to kernel TLS or the like.
func (s Socket) HasUpperLayer() bool {
	name, _ := s.read(option{level: unix.SOL_TCP, name: unix.TCP_ULP})
	return name.bytes[0] != 0
}

// The values of TCP_REPAIR_QUEUE.
const noQueue, receiveQueue, sendQueue = 0, 1, 2

// repairing does work in repair mode, which sends nothing on leaving but clears SO_REUSEADDR.
func (s Socket) repairing(queue int, work func() error) error {
	reuse := s.Int(unix.SOL_SOCKET, unix.SO_REUSEADDR)
	if err := s.SetInt(unix.SOL_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_ON); err != nil {
		return err
	}
	err := s.SetInt(unix.SOL_TCP, unix.TCP_REPAIR_QUEUE, queue)
	if err == nil {
		err = work()
	}
	return errors.Join(err, s.SetInt(unix.SOL_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_OFF_NO_WP), s.SetInt(unix.SOL_SOCKET, unix.SO_REUSEADDR, reuse))
}

func (s Socket) sequence() uint32 { return uint32(s.Int(unix.SOL_TCP, unix.TCP_QUEUE_SEQ)) }

// BindShared binds a TCP socket to a port whoever else has it, as connect and accept can.
func (s Socket) BindShared(address Address) error {
	if err := s.Bind(address); !errors.Is(err, unix.EADDRINUSE) {
		return err
	}
	return s.repairing(noQueue, func() error { return s.Bind(address) })
}

// Disconnect makes a TCP socket ready to connect again.
func (s Socket) Disconnect() error {
	err := s.withAddress(unix.SYS_CONNECT, "\x00\x00") // AF_UNSPEC
	s.TakeError()
	return failed("disconnect a socket", err)
}

// TakeError gives the pending error and clears it.
func (s Socket) TakeError() unix.Errno { return unix.Errno(s.Int(unix.SOL_SOCKET, unix.SO_ERROR)) }

// Unacknowledged counts the bytes that the socket has been given and still holds.
func (s Socket) Unacknowledged(state State) int {
	if state.SentFIN() {
		return max(s.Count(unix.SIOCOUTQ)-1, 0)
	}
	return s.Count(unix.SIOCOUTQ)
}

// Stream is the bytes on their way in one direction of a connection.
type Stream struct {
	Data []byte `stored:"Data"`
	// Arrived is how many of them are in the receiver's queue.
	Arrived int `stored:"Arrived"`
}

// Unread copies a TCP socket's receive queue.
func (s Socket) Unread() (Stream, error) { return s.unread(s.Count(unix.SIOCINQ)) }

func (s Socket) unread(size int) (stream Stream, err error) {
	_, err = s.receive(nil, unix.MSG_OOB|unix.MSG_PEEK)
	if !errors.Is(err, unix.EINVAL) || s.Shows(unix.POLLPRI) || s.Count(unix.SIOCATMARK) != 0 {
		return stream, errUrgent
	}
	if size == 0 { // a read would use up a pending error
		return stream, nil
	}
	// SIOCINQ and a read both stop at an urgent mark, but SIOCINQ does not if urgent data is inline.
	err = s.with(unix.SOL_SOCKET, unix.SO_OOBINLINE, 1, func() error {
		return s.with(unix.SOL_SOCKET, unix.SO_PEEK_OFF, -1, func() error {
			data := make([]byte, max(size, s.Count(unix.SIOCINQ)))
			m, err := s.receive(data, unix.MSG_PEEK)
			if err == nil && len(m.Data) < len(data) {
				return errUrgent
			}
			stream = Stream{Data: data[:size], Arrived: size}
			return err
		})
	})
	return stream, err
}

// StreamTo copies what the socket has been given and its peer has not read.
//
// The kernel goes on moving data while the processes are stopped. Whatever the receiver lacks at
// one moment was in the sender's queue at any earlier one, and sequence numbers tell where they meet.
func (s Socket) StreamTo(peer Socket, state State) (Stream, error) {
	held := s.Unacknowledged(state)
	if held == 0 {
		return peer.Unread()
	}
	const acknowledgedPart = 1 << 20 // of the first segment, which is copied whole
	queue := make([]byte, held+acknowledgedPart)
	var end, next uint32
	var arrived int
	err := s.repairing(sendQueue, func() error {
		m, err := s.receive(queue, unix.MSG_PEEK)
		queue, end = m.Data, s.sequence()
		return err
	})
	if err != nil {
		return Stream{}, err
	}
	if state.SentFIN() {
		end--
	}
	err = peer.repairing(receiveQueue, func() error {
		return until(func() bool {
			next, arrived = peer.sequence(), peer.Count(unix.SIOCINQ)
			return next == peer.sequence()
		})
	})
	if err != nil {
		return Stream{}, err
	}
	missing := max(int(int32(end-next)), 0)
	if missing > len(queue) {
		return Stream{}, Unreadable("a connection that is being reset")
	}
	stream, err := peer.unread(arrived)
	stream.Data = append(stream.Data, queue[len(queue)-missing:]...)
	return stream, err
}

// EndedWithFIN reports whether a closed connection got a FIN, and leaves a pending error alone.
// TCP_INQ counts the FIN and SIOCINQ does not, and a peek at the send queue is a read that cannot fail.
func (s Socket) EndedWithFIN() (ended bool, err error) {
	err = s.with(unix.SOL_TCP, unix.TCP_INQ, 1, func() error {
		return s.repairing(sendQueue, func() error {
			m, err := s.receive(nil, unix.MSG_PEEK)
			ended = m.size > s.Count(unix.SIOCINQ)
			return err
		})
	})
	return ended, err
}

// Drain reads a connection to its end.
func (s Socket) Drain() (all []byte, err error) {
	for buffer := make([]byte, 64<<10); ; {
		if err := s.Await(unix.POLLIN); err != nil {
			return all, err
		}
		m, err := s.receive(buffer, 0)
		if len(m.Data) == 0 {
			return all, err
		}
		all = append(all, m.Data...)
	}
}

// MakeRoom grows a receive buffer as the kernel's own tuning would, unless the program has fixed its size.
// SO_RCVLOWAT does that up to half of tcp_rmem's limit, which is far more than SO_RCVBUF may ask for.
func (s Socket) MakeRoom(size int) error {
	err := s.with(unix.SOL_SOCKET, unix.SO_RCVLOWAT, size, func() error { return nil })
	if s.Count(unix.SIOCINQ) == 0 {
		return err
	}
	return errors.Join(err, s.with(unix.SOL_SOCKET, unix.SO_PEEK_OFF, -1, func() error {
		_, err := s.receive(make([]byte, 1), unix.MSG_PEEK) // announces the new window
		return err
	}))
}

// Capacity is how much Refill can be sure to put in one direction of a connection.
func (m *Maker) Capacity() (int, error) {
	s, err := m.New(Type{unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_TCP})
	if err != nil {
		return 0, err
	}
	defer m.Discard(s)
	const sendBuffer = 2 << 20 // what a new connection on loopback gets at once
	err = s.SetInt(unix.SOL_SOCKET, unix.SO_RCVLOWAT, 1<<30)
	return s.Int(unix.SOL_SOCKET, unix.SO_RCVLOWAT) + sendBuffer, err
}

// NotAccepted stands for a receiver that no descriptor leads to yet.
const NotAccepted Socket = -1

// Refill sends a stream, and waits until as much has arrived as had before. It changes options of both ends.
func (s Socket) Refill(receiver Socket, stream Stream) error {
	if len(stream.Data) == 0 {
		return nil
	}
	err := errors.Join(s.SetInt(unix.SOL_TCP, unix.TCP_CORK, 0), s.SetInt(unix.SOL_TCP, unix.TCP_NODELAY, 1), s.SetInt(unix.SOL_TCP, unix.TCP_NOTSENT_LOWAT, 0))
	rest, moved := stream.Data, time.Now()
	var left, slack int
	timeout := until(func() bool {
		if len(rest) > 0 && err == nil {
			var n int
			if n, err = s.Send("", rest, nil); errors.Is(err, unix.EAGAIN) {
				err = nil
			}
			rest = rest[n:]
		}
		before := left
		if left = len(rest); receiver != NotAccepted {
			left = max(left, stream.Arrived-receiver.Count(unix.SIOCINQ))
			_ = receiver.SetInt(unix.SOL_TCP, unix.TCP_QUICKACK, 1) // a delayed one takes 40 ms
		}
		if left != before {
			moved, slack = time.Now(), 0
		} else if err == nil && left > 0 && s.stalled(time.Since(moved)) {
			// Room beyond what is needed would let a blocked writer on, and further after each rollback.
			err = s.widen(receiver, left+slack)
			moved, slack = time.Now(), min(2*slack+8<<10, len(stream.Data)+128<<10)
		}
		return left == 0 || err != nil
	})
	return errors.Join(err, timeout)
}

// stalled tells a full receiver from a sender that is pacing itself.
func (s Socket) stalled(idle time.Duration) bool {
	info, err := s.Info()
	if err != nil || idle > 50*time.Millisecond {
		return true
	}
	return idle > 200*time.Microsecond && info.Unacked == 0 && info.Snd_wnd < info.Snd_mss
}

// Flush gives what has been written a moment to leave, which it does unless the peer has no room.
func (s Socket) Flush() {
	const moment = 50 * time.Millisecond
	start := time.Now()
	_ = until(func() bool { return s.Count(unix.SIOCOUTQNSD) == 0 || time.Since(start) > moment })
}

// widen helps a refill that has stalled: a new connection's buffers have not grown yet.
func (s Socket) widen(receiver Socket, more int) (err error) {
	if s.locked(unix.SO_SNDBUF) {
		err = errors.Join(s.Enlarge(unix.SO_SNDBUF), s.SetInt(unix.SOL_SOCKET, unix.SO_BUF_LOCK, 0))
	}
	if receiver == NotAccepted {
		return err
	}
	if receiver.locked(unix.SO_RCVBUF) {
		err = errors.Join(err, receiver.SetInt(unix.SOL_SOCKET, unix.SO_BUF_LOCK, 0))
	}
	return errors.Join(err, receiver.MakeRoom(receiver.Count(unix.SIOCINQ)+more))
}
