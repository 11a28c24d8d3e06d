package sock

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Address is a struct sockaddr, byte for byte. An unnamed Unix socket's is empty.
type Address string

const familySize = 2

func addressOf(raw []byte) Address {
	if len(raw) <= familySize {
		return ""
	}
	if Address(raw).family() == unix.AF_UNIX && raw[familySize] != 0 {
		// The kernel counts a path's terminator, even where it lies past sun_path.
		path, _, _ := bytes.Cut(raw[familySize:], []byte{0})
		raw = raw[:familySize+len(path)]
	}
	return Address(raw)
}

func (a Address) family() int { return int(a[0]) }

// PathAddress names a Unix socket's file.
func PathAddress(path string) Address { return Address([]byte{unix.AF_UNIX, 0}) + Address(path) }

// FileAddress names a Unix socket's file by the caller's descriptor of it.
func FileAddress(fd int) Address { return PathAddress("/proc/self/fd/" + strconv.Itoa(fd)) }

// IsAbstract is true of a Unix name that no file stands for.
func (a Address) IsAbstract() bool { return a != "" && a[familySize] == 0 }

// IsPath is true of a Unix name that was bound to a file.
func (a Address) IsPath() bool { return a != "" && !a.IsAbstract() }

func (a Address) ipBounds() (start, end int) {
	if a.family() == unix.AF_INET {
		return 4, 8
	}
	return 8, 24
}

// Endpoint gives an IP address and port, with IPv4 in one form whichever family holds it.
func (a Address) Endpoint() netip.AddrPort {
	if a == "" {
		return netip.AddrPort{}
	}
	start, end := a.ipBounds()
	ip, _ := netip.AddrFromSlice([]byte(a[start:end]))
	return netip.AddrPortFrom(ip.Unmap(), binary.BigEndian.Uint16([]byte(a[familySize:])))
}

// WithPort gives an IP address with another port.
func (a Address) WithPort(port uint16) Address {
	return a[:familySize] + Address(binary.BigEndian.AppendUint16(nil, port)) + a[familySize+2:]
}

// Wildcard gives the same port on every address.
func (a Address) Wildcard() Address {
	start, end := a.ipBounds()
	return a[:start] + Address(strings.Repeat("\x00", end-start)) + a[end:]
}

// inetAddress is in the endpoint's own family.
func inetAddress(endpoint netip.AddrPort) Address {
	raw, start := make([]byte, unix.SizeofSockaddrInet6), 8
	raw[0] = unix.AF_INET6
	if endpoint.Addr().Is4() {
		raw, start = raw[:unix.SizeofSockaddrInet4], 4
		raw[0] = unix.AF_INET
	}
	copy(raw[start:], endpoint.Addr().AsSlice())
	return Address(raw).WithPort(endpoint.Port())
}

func (a Address) String() string {
	switch {
	case a == "":
		return "no address"
	case a.family() == unix.AF_NETLINK:
		return "netlink port " + strconv.FormatUint(word([]byte(a[4:])), 10)
	case a.family() != unix.AF_UNIX:
		return a.Endpoint().String()
	case a.IsAbstract():
		return strconv.Quote("@" + string(a[familySize+1:]))
	}
	return strconv.Quote(string(a[familySize:]))
}

type addressBuffer [unix.SizeofSockaddrAny + 16]byte

func (s Socket) name(call uintptr) Address {
	var buffer addressBuffer
	size := uint32(len(buffer))
	if _, _, errno := unix.RawSyscall(call, uintptr(s), uintptr(unsafe.Pointer(&buffer)), uintptr(unsafe.Pointer(&size))); errno != 0 {
		return ""
	}
	return addressOf(buffer[:size])
}

// Name is the socket's own address.
func (s Socket) Name() Address { return s.name(unix.SYS_GETSOCKNAME) }

// PeerName is empty if the socket is not connected.
func (s Socket) PeerName() Address { return s.name(unix.SYS_GETPEERNAME) }

// LastPeerName answers too for a TCP connection that has ended or is not yet made. SO_PEERNAME
// wants the exact size, which is that of the socket's own address.
func (s Socket) LastPeerName(own Address) Address {
	buffer := make([]byte, len(own))
	if _, err := s.get(unix.SOL_SOCKET, unix.SO_PEERNAME, buffer); err != nil {
		return ""
	}
	return Address(buffer)
}

func (s Socket) withAddress(call uintptr, address Address) error {
	_, _, errno := unix.Syscall(call, uintptr(s), uintptr(unsafe.Pointer(unsafe.StringData(string(address)))), uintptr(len(address)))
	return errorOf(errno)
}

// Bind gives the socket an IP address, a netlink port or an abstract name.
func (s Socket) Bind(address Address) error {
	if err := s.withAddress(unix.SYS_BIND, address); err != nil {
		return failed("bind a socket to "+address.String(), err)
	}
	return nil
}

// Connect starts a connection, and does not wait for it.
func (s Socket) Connect(address Address) error {
	return s.nonBlocking(func() error {
		if err := s.withAddress(unix.SYS_CONNECT, address); err != nil && !errors.Is(err, unix.EINPROGRESS) {
			return failed("connect a socket to "+address.String(), err)
		}
		return nil
	})
}
