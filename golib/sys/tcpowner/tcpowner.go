// Package tcpowner asks the kernel whose socket is at the other end of a connection on loopback.
package tcpowner

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// ErrGone is for a socket that has been closed, and whose owner the kernel has forgotten.
var ErrGone = errors.New("it was closed before the kernel could be asked who made it")

// socketID is struct inet_diag_sockid.
type socketID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Interface             uint32
	Cookie                [2]uint32
}

// request is a header and struct inet_diag_req_v2.
type request struct {
	unix.NlMsghdr
	Family, Protocol, _, _ uint8
	States                 uint32
	ID                     socketID
}

// description is struct inet_diag_msg.
type description struct {
	_, State, _, _ uint8
	ID             socketID
	_              [3]uint32
	UID, Inode     uint32
}

// Check fails if the kernel cannot describe sockets.
func Check(listener *net.TCPListener) error {
	_, err := describe(listener.Addr(), &net.TCPAddr{})
	return err
}

// Peer gives the user at the other end of a connection over IPv4.
func Peer(conn net.Conn) (uid int, err error) {
	peer, err := describe(conn.RemoteAddr(), conn.LocalAddr())
	switch {
	case errors.Is(err, unix.ENOENT):
		return -1, ErrGone
	case err != nil:
		return -1, err
	case peer.State == unix.BPF_TCP_LISTEN: // the search falls back on a listener that has the port
		return -1, ErrGone
	// A closed socket has no inode. Once its end is acknowledged it shows as root's, and on some kernels at once.
	case peer.Inode == 0 && peer.UID == 0 && (peer.State != unix.BPF_TCP_FIN_WAIT1 || !remembersOwners()):
		return -1, ErrGone
	}
	return int(peer.UID), nil
}

// Exists reports whether a packet from remote to local would find a socket, which may be a listener.
func Exists(local, remote *net.TCPAddr) (bool, error) {
	_, err := describe(local, remote)
	if errors.Is(err, unix.ENOENT) {
		return false, nil
	}
	return err == nil, err
}

// remembersOwners tries whether a closed socket keeps its owner while it ends. Only root can try, or needs to.
func remembersOwners() bool {
	const owner = 1
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return false
	}
	defer listener.Close()
	giveAway := func(_, _ string, socket syscall.RawConn) error {
		return socket.Control(func(fd uintptr) { _ = unix.Fchown(int(fd), owner, -1) }) // a failure shows below
	}
	conn, err := (&net.Dialer{Control: giveAway}).Dial("tcp4", listener.Addr().String())
	if err != nil {
		return false
	}
	conn.Close()
	closed, err := describe(conn.LocalAddr(), conn.RemoteAddr())
	return err == nil && closed.Inode == 0 && closed.UID == owner
}

func describe(local, remote net.Addr) (found description, err error) {
	const loopback, noCookie = 1, ^uint32(0)
	id := socketID{Interface: loopback, Cookie: [2]uint32{noCookie, noCookie}}
	id.Local, id.LocalPort = encode(local)
	id.Remote, id.RemotePort = encode(remote)
	asked := request{Family: unix.AF_INET, Protocol: unix.IPPROTO_TCP, ID: id}
	asked.NlMsghdr = unix.NlMsghdr{Len: uint32(binary.Size(asked)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	message, _ := binary.Append(nil, binary.NativeEndian, asked) // its size is fixed
	answer, err := exchange(message)
	if err == nil {
		_, err = binary.Decode(answer, binary.NativeEndian, &found)
	}
	if err != nil {
		return found, fmt.Errorf("ask the kernel who owns a socket (CONFIG_INET_DIAG): %w", err)
	}
	return found, nil
}

func encode(address net.Addr) (ip [16]byte, port [2]byte) {
	tcp, _ := address.(*net.TCPAddr)
	copy(ip[:], tcp.IP.To4())
	binary.BigEndian.PutUint16(port[:], uint16(tcp.Port))
	return ip, port
}

// exchange never waits: the kernel answers within the write.
func exchange(message []byte) ([]byte, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	if _, err := unix.Write(fd, message); err != nil {
		return nil, err
	}
	answer := make([]byte, 1024)
	if _, err := unix.Read(fd, answer); err != nil {
		return nil, err
	}
	body := answer[unix.SizeofNlMsghdr:]
	if kind := binary.NativeEndian.Uint16(answer[4:]); kind == unix.NLMSG_ERROR {
		return nil, unix.Errno(-int32(binary.NativeEndian.Uint32(body)))
	}
	return body, nil
}
