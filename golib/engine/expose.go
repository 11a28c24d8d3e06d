package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"sync"
	"time"

	"deltabox/golib/engine/backend"
	"deltabox/golib/fault"
	"deltabox/golib/log"
	"deltabox/golib/sys/tcpowner"
)

// Expose gives a port on the host's 127.0.0.1 that reaches a port inside, in whichever state the sandbox then is.
// It serves this user alone.
func (b *Sandbox) Expose(port int) (int, error) {
	return b.exposed.add(port, func(conn *net.TCPConn) { b.running.Forward(conn, port) })
}

// Dial needs no port of the host.
func (b *Sandbox) Dial(port int) (net.Conn, error) {
	if err := checkPort(port); err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	fault.Go(func() { b.running.Forward(pipeEnd{far}, port) }, nil)
	return near, nil
}

// pipeEnd is a proxy.Conn that can only end as a whole.
type pipeEnd struct{ net.Conn }

func (p pipeEnd) CloseWrite() error { return p.Close() }
func (pipeEnd) SetLinger(int) error { return nil }

func checkPort(port int) error {
	if port < 1 || port > math.MaxUint16 {
		return fault.New(fault.InvalidArgument, "the port must be from 1 to %d, not %d", math.MaxUint16, port)
	}
	return nil
}

// exposedPorts is a sandbox's listeners on the host. The zero value is ready.
type exposedPorts struct {
	mu        sync.Mutex               // guards the rest
	listeners map[int]*net.TCPListener // by the port inside
	closed    bool
}

// add gives the host's port for one inside. If that is new, forward takes over each connection to it.
func (e *exposedPorts) add(port int, forward func(*net.TCPConn)) (int, error) {
	if err := checkPort(port); err != nil {
		return 0, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return 0, backend.ErrClosed
	}
	listener := e.listeners[port]
	if listener == nil {
		var err error
		if listener, err = net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}); err != nil {
			return 0, fault.New(fault.OS, "expose port %d: %w", port, err)
		}
		if err := tcpowner.Check(listener); err != nil {
			listener.Close()
			return 0, fault.New(fault.HostUnsupported, "port %d cannot be kept from other users: %v", port, err)
		}
		if e.listeners == nil {
			e.listeners = map[int]*net.TCPListener{}
		}
		e.listeners[port] = listener
		fault.Go(func() { acceptAll(listener, forward) }, nil)
	}
	address, _ := listener.Addr().(*net.TCPAddr)
	return address.Port, nil
}

// close ends the listening, but not the connections.
func (e *exposedPorts) close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	for _, listener := range e.listeners {
		listener.Close()
	}
}

func acceptAll(listener *net.TCPListener, forward func(*net.TCPConn)) {
	var warned sync.Once // another user must not be able to fill the log
	for {
		conn, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, most likely
		} else if err := checkOurs(conn); err != nil {
			warned.Do(func() { log.Failure(context.Background(), "a connection to an exposed port", err) })
			_ = conn.SetLinger(0)
			conn.Close()
		} else {
			fault.Go(func() { forward(conn) }, nil)
		}
	}
}

func checkOurs(conn *net.TCPConn) error {
	uid, err := tcpowner.Peer(conn)
	if err == nil && uid != os.Geteuid() {
		return fmt.Errorf("it is from user %d, and the port serves only user %d", uid, os.Geteuid())
	}
	return err
}
