package engine

import (
	"errors"
	"math"
	"net"
	"time"

	"deltabox/golib/fault"
)

// Expose gives a port on the host's 127.0.0.1 that reaches a port inside, in whichever state the sandbox then is.
func (b *Sandbox) Expose(port int) (int, error) {
	if port < 1 || port > math.MaxUint16 {
		return 0, fault.New(fault.InvalidArgument, "the port must be from 1 to %d, not %d", math.MaxUint16, port)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return 0, ErrClosed
	}
	listener := b.exposed[port]
	if listener == nil {
		var err error
		if listener, err = net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}); err != nil {
			return 0, fault.New(fault.OS, "expose port %d: %w", port, err)
		}
		if b.exposed == nil {
			b.exposed = map[int]*net.TCPListener{}
		}
		b.exposed[port] = listener
		fault.Go(func() { b.forward(listener, port) }, nil)
	}
	address, _ := listener.Addr().(*net.TCPAddr)
	return address.Port, nil
}

func (b *Sandbox) forward(listener *net.TCPListener, port int) {
	for {
		switch conn, err := listener.AcceptTCP(); {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(10 * time.Millisecond) // out of descriptors, most likely
		default:
			fault.Go(func() { b.current().Forward(conn, port) }, nil)
		}
	}
}
