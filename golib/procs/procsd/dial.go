package procsd

import (
	"context"
	"errors"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/procs/object/sock"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/wire"
)

// dialTimeout lets a server with a full backlog get one more SYN. A checkpoint waits for it.
const dialTimeout = 1500 * time.Millisecond

func (s *Service) dial(_ context.Context, request procsrpc.DialRequest) (wire.None, []int, error) {
	ipv4 := driver.ProxyAddress.Addr().As4()
	fd, err := s.connect(request.Generation, unix.AF_INET, &unix.SockaddrInet4{Addr: ipv4}, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: request.Port})
	if errors.Is(err, unix.ECONNREFUSED) {
		from, to := &unix.SockaddrInet6{Addr: driver.OutsideIPv6.As16()}, &unix.SockaddrInet6{Addr: [16]byte{15: 1}, Port: request.Port}
		if other, otherErr := s.connect(request.Generation, unix.AF_INET6, from, to); otherErr == nil {
			fd, err = other, nil
		}
	}
	if err != nil {
		return false, nil, fault.New(fault.OS, "connect to port %d of the sandbox: %w", request.Port, err)
	}
	return true, []int{fd}, nil
}

func (s *Service) connect(id procsrpc.ID, family int, from, to unix.Sockaddr) (fd int, err error) {
	fd = -1
	err = s.with(id, func(_ *ptrace.Tracer, _ *generation, init *ptrace.Task) error {
		maker := sock.NewMaker(init)
		defer maker.Close()
		made, err := maker.New(sock.Type{Family: family, Kind: unix.SOCK_STREAM})
		if err == nil {
			fd, err = unix.FcntlInt(uintptr(made), unix.F_DUPFD_CLOEXEC, 0)
		}
		return err
	})
	if err != nil {
		return -1, err
	}
	if family == unix.AF_INET6 {
		addOutsideIPv6(fd)
	}
	timeout := unix.NsecToTimeval(int64(dialTimeout))
	err = errors.Join(unix.SetNonblock(fd, false), unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &timeout), unix.Bind(fd, from))
	if err == nil {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			err = unix.Connect(fd, to)
		}
	}
	if err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// addOutsideIPv6 gives the socket's namespace that address. Unlike IPv4, IPv6 has only one for loopback.
func addOutsideIPv6(socket int) {
	const loopback = 1
	request := struct {
		address        [16]byte
		prefix, device uint32
	}{driver.OutsideIPv6.As16(), 128, loopback}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(socket), unix.SIOCSIFADDR, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return // it has it already, or the bind will say what is wrong
	}
	time.Sleep(10 * time.Millisecond) // a work queue makes it usable
}
