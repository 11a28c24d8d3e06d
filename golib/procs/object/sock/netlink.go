package sock

import (
	"encoding/binary"
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

var netlinkOptions = join(
	options(unix.SOL_NETLINK, 0, unix.NETLINK_PKTINFO, unix.NETLINK_BROADCAST_ERROR, unix.NETLINK_NO_ENOBUFS, unix.NETLINK_CAP_ACK,
		unix.NETLINK_EXT_ACK, unix.NETLINK_GET_STRICT_CHK),
	options(unix.SOL_SOCKET, 0, unix.SO_PASSCRED, unix.SO_PASSSEC),
	socketOptions,
)

// IsSet is true of a netlink address that has a port. Binding to any other would choose one.
func (a Address) IsSet() bool { return word([]byte(a[4:])) != 0 }

// Groups lists those that a netlink socket has joined. Its address shows only the first 32.
func (s Socket) Groups() (groups []int, err error) {
	var words [32 * 4]byte
	size, err := s.get(unix.SOL_NETLINK, unix.NETLINK_LIST_MEMBERSHIPS, words[:])
	for bit := range 8 * min(size, len(words)) {
		if binary.NativeEndian.Uint32(words[bit/32*4:])>>(bit%32)&1 != 0 {
			groups = append(groups, bit+1)
		}
	}
	return groups, failed("list a netlink socket's groups", err)
}

// Filter is the instructions of a classic BPF program.
type Filter []byte

// Filter gives the socket's, which may be empty. The kernel counts in instructions here.
func (s Socket) Filter() (Filter, error) {
	count, err := s.get(unix.SOL_SOCKET, unix.SO_GET_FILTER, nil)
	if errors.Is(err, unix.EACCES) {
		return nil, Unreadable("an extended BPF filter")
	} else if err != nil || count == 0 {
		return nil, failed("read a socket's filter", err)
	}
	program := make(Filter, count*unix.SizeofSockFilter)
	_, err = s.get(unix.SOL_SOCKET, unix.SO_GET_FILTER, program[:count])
	return program, failed("read a socket's filter", err)
}

// Attach must come before SO_LOCK_FILTER is set.
func (f Filter) Attach(s Socket) error {
	if len(f) < unix.SizeofSockFilter {
		return nil
	}
	program := unix.SockFprog{Len: uint16(len(f) / unix.SizeofSockFilter), Filter: (*unix.SockFilter)(unsafe.Pointer(&f[0]))}
	return failed("attach a socket's filter", unix.SetsockoptSockFprog(int(s), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &program))
}
