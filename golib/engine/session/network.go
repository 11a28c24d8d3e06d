package session

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/log"
	"deltabox/golib/proxy"
	"deltabox/golib/proxy/gateway"
)

// Network is the proxy of the sandbox that took the checkpoint. One from another program has none.
func (s *State) Network() *proxy.Proxy { return s.network }

// network is a session's way out.
type network struct {
	gate  proxy.Gate
	names *gateway.Names
	// connected is the proxy that the gateway was opened for.
	connected    *proxy.Proxy
	closeGateway context.CancelFunc
}

func newNetwork(state *State) *network {
	names := gateway.NewNames(state.names)
	return &network{gate: proxy.Gate{HostAt: names.HostAt}, names: names}
}

func (s *Session) savedNames() []gateway.Name { return s.network.names.Save() }

// InheritNames gives a session in which nothing has run the addresses that a checkpoint's files may hold.
func (s *Session) InheritNames(from *State) { s.network.names.Reset(from.names) }

// ConnectBlank is Connect for a session that has begun with nothing running.
func (s *Session) ConnectBlank(ctx context.Context) error {
	return s.Connect(ctx, s.sandbox.Network, s.generation.Network())
}

// Connect lets the programs that ignore the proxy reach it, or if that is nil, takes their routes away.
// Call it before any process runs. Only a change costs anything.
func (s *Session) Connect(ctx context.Context, to *proxy.Proxy, through driver.Network) error {
	n := s.network
	if n.connected == to {
		return nil
	} else if n.connected != nil {
		n.closeGateway()
	}
	if n.connected = to; to == nil {
		return through.Close(ctx)
	}
	var life context.Context
	life, n.closeGateway = context.WithCancel(s.life)
	report := func(reason error) {
		if ctx, begun := s.awaitBegin(); begun {
			to.Report(ctx, reason)
		}
	}
	return (&gateway.Gateway{Proxy: to, Network: through, Names: n.names, Admit: s.admit, Report: report}).Open(ctx, life)
}

// awaitBegin gives the session's life, under the name of its sandbox.
func (s *Session) awaitBegin() (life context.Context, begun bool) {
	select {
	case <-s.begun:
		return log.WithSandbox(s.life, s.sandbox.ID), true
	case <-s.life.Done():
		return s.life, false
	}
}

func (s *Session) admit(conn proxy.Conn) {
	if life, begun := s.awaitBegin(); begun {
		s.network.gate.Admit(life, s.sandbox.Network, conn)
	} else {
		conn.Close()
	}
}

// serveProxy closes the socket once nothing more can come.
func (s *Session) serveProxy() {
	socket := s.proxySocket
	fault.Go(func() {
		defer socket.Close()
		for s.life.Err() == nil {
			switch conn, err := accept(socket); {
			case err == nil:
				s.admit(conn)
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
