package sock

import (
	"encoding/binary"
	"syscall"

	"golang.org/x/sys/unix"
)

// UnixInfo is what only sock_diag(7) tells of a Unix socket. Sockets are known by inode, and one
// that has been closed or not yet accepted has inode zero.
type UnixInfo struct {
	Listening, Connected bool
	Peer                 uint64
	Backlog              int
	// Waiting is the clients of the connections that a listener has not accepted, in order.
	Waiting             []uint64
	ShutRead, ShutWrite bool
}

// From linux/unix_diag.h.
const (
	showPeer, showWaiting, showLengths = 0x04, 0x08, 0x10

	attributePeer, attributeWaiting, attributeLengths, attributeShutdown = 2, 3, 4, 6

	unixMessageSize = 16
)

// UnixSockets lists the Unix sockets of the maker's namespace.
func (m *Maker) UnixSockets() (map[uint64]UnixInfo, error) {
	s, err := m.New(Type{unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_SOCK_DIAG})
	if err != nil {
		return nil, err
	}
	defer m.Discard(s)
	all, err := s.dumpUnix()
	return all, failed("list Unix sockets, which needs the kernel's unix_diag", err)
}

func (s Socket) dumpUnix() (map[uint64]UnixInfo, error) {
	type request struct {
		Header              unix.NlMsghdr
		Family              uint32
		States, Inode, Show uint32
		Cookie              [2]uint32
	}
	query, _ := binary.Append(nil, binary.NativeEndian, request{
		Header: unix.NlMsghdr{Len: uint32(binary.Size(request{})), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST | unix.NLM_F_DUMP},
		Family: unix.AF_UNIX, States: ^uint32(0), Show: showPeer | showWaiting | showLengths,
	})
	if _, err := unix.Write(int(s), query); err != nil {
		return nil, err
	}
	all := map[uint64]UnixInfo{}
	for reply := make([]byte, 32<<10); ; {
		n, err := unix.Read(int(s), reply)
		if err != nil {
			return nil, err
		}
		messages, err := syscall.ParseNetlinkMessage(reply[:n])
		if err != nil {
			return nil, err
		}
		for _, message := range messages {
			if message.Header.Type != unix.SOCK_DIAG_BY_FAMILY { // the end, or an error
				return all, errorOf(unix.Errno(-int32(word(message.Data))))
			}
			all[word(message.Data[4:])] = parseUnix(message.Data)
		}
	}
}

func word(data []byte) uint64 { return uint64(binary.NativeEndian.Uint32(data)) }

func parseUnix(message []byte) UnixInfo {
	info := UnixInfo{Listening: message[2] == unix.BPF_TCP_LISTEN}
	for rest := message[unixMessageSize:]; len(rest) >= unix.SizeofNlAttr; {
		size := int(binary.NativeEndian.Uint16(rest))
		data := rest[unix.SizeofNlAttr:size]
		switch binary.NativeEndian.Uint16(rest[2:]) {
		case attributePeer:
			info.Connected, info.Peer = true, word(data)
		case attributeWaiting:
			for ; len(data) > 0; data = data[4:] {
				info.Waiting = append(info.Waiting, word(data))
			}
		case attributeLengths:
			info.Backlog = int(word(data[4:]))
		case attributeShutdown:
			info.ShutRead, info.ShutWrite = data[0]&1 != 0, data[0]&2 != 0
		}
		rest = rest[min((size+3)&^3, len(rest)):]
	}
	return info
}
