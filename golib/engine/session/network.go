package session

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/proxy"
	"deltabox/golib/proxy/gateway"
)

// Network is the proxy of the sandbox that took the checkpoint. One from another program has none.
func (s *State) Network() *proxy.Proxy { return s.network }

// serveProxy closes the socket once nothing more can come.
func (s *Session) serveProxy() {
	socket := s.proxySocket
	fault.Go(func() {
		defer socket.Close()
		var gate proxy.Gate
		for s.life.Err() == nil {
			switch conn, err := accept(socket); {
			case err == nil:
				select {
				case <-s.begun:
					gate.Admit(s.life, s.sandbox.Network, conn)
				case <-s.life.Done():
					conn.Close()
				}
			case errors.As(err, new(unix.Errno)):
				time.Sleep(10 * time.Millisecond) // out of descriptors, most likely
			default:
				return
			}
		}
	}, nil)
}

// accept spares each rollback the cost of a net.Listener that may never be used.
func accept(listener *os.File) (*net.TCPConn, error) {
	raw, err := listener.SyscallConn()
	if err != nil {
		return nil, err
	}
	var fd int
	var failure error
	take := func(listening uintptr) bool {
		fd, _, failure = unix.Accept4(int(listening), unix.SOCK_CLOEXEC)
		return !errors.Is(failure, unix.EAGAIN)
	}
	if err := raw.Read(take); err != nil {
		return nil, err
	} else if failure != nil {
		return nil, failure
	}
	return connection(os.NewFile(uintptr(fd), "sandbox"))
}

func connection(file *os.File) (*net.TCPConn, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	tcp, _ := conn.(*net.TCPConn)
	return tcp, err
}

// Forward takes over a connection of the host's, and joins it to a port inside for as long as the session lasts.
func (s *Session) Forward(outer proxy.Conn, port int) {
	var inner *net.TCPConn
	err := s.useDrivers(context.Background(), 1, func(ctx context.Context) error {
		file, err := s.generation.Dial(ctx, port)
		if err == nil {
			inner, err = connection(file)
		}
		return err
	})
	if err != nil {
		_ = outer.SetLinger(0)
		outer.Close()
		return
	}
	proxy.Join(s.life, proxy.End{Conn: outer, Reader: outer}, proxy.End{Conn: inner, Reader: inner})
}

// network is a session's way out.
type network struct{}

func newNetwork(*State) *network { return &network{} }

func (s *Session) savedNames() []gateway.Name { return nil }

// ConnectBlank is for a session that has begun with nothing running.
func (s *Session) ConnectBlank(context.Context) error { return nil }
