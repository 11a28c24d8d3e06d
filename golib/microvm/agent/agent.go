// Package agent serves the native backend to the host's state manager, from inside a microVM.
package agent

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"deltabox/golib/api"
	"deltabox/golib/engine/backend"
	"deltabox/golib/fault"
	"deltabox/golib/microvm/link"
	"deltabox/golib/microvm/protocol"
	"deltabox/golib/proxy"
)

// maxCalls is far beyond what a host has in flight.
const maxCalls = 1 << 16

// Options say where an agent works.
type Options struct {
	// OpenBackend is called at the first connection, so that the host learns of a failure.
	OpenBackend func() (backend.Backend, error)
	// Staging is a directory outside the store, for what is on its way in or out.
	Staging string
	// Reseed comes first on each connection. Both act on the whole machine.
	Reseed   func(entropy []byte) error
	SetClock func(nanoseconds int64) error
}

// agent outlives its links: a machine that is restored from a snapshot has the checkpoints of its source.
type agent struct {
	Options
	backend     backend.Backend
	checkpoints table[backend.Checkpoint]
	proxied     *semaphore.Weighted
	host        atomic.Pointer[host]
}

// host is the program at the other end of one link, and what it has made.
type host struct {
	*agent
	link      *link.Link
	sandboxes table[backend.Sandbox]
	processes table[api.Process]
}

// Serve answers one connection after another, until the listener fails.
func Serve(listener net.Listener, options Options) error {
	a := &agent{Options: options, proxied: semaphore.NewWeighted(proxy.MaxRelayed)}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		if err := a.welcome(conn); err != nil {
			_ = protocol.Write(conn, protocol.Failed(err))
			conn.Close()
		}
	}
}

func (a *agent) welcome(conn net.Conn) error {
	var hello protocol.Hello
	err := protocol.Read(conn, 64*protocol.Small, &hello)
	if err == nil {
		err = a.Reseed(hello.Entropy)
	}
	if err == nil && !hello.Resume {
		err = a.startOver(hello)
	}
	if err != nil {
		return err
	}
	h := a.host.Load()
	if h == nil {
		return errors.New("there is no link to resume")
	}
	if err := protocol.Write(conn, protocol.Reply{Done: true}); err != nil {
		return err
	}
	return h.link.Attach(conn)
}

func (a *agent) startOver(hello protocol.Hello) (err error) {
	if old := a.host.Load(); old != nil {
		old.link.Fail(errors.New("the machine has been copied"))
		old.sandboxes.seal(backend.Sandbox.Close)
	} else if a.backend, err = a.OpenBackend(); err != nil {
		return err
	}
	for _, id := range a.checkpoints.ids() {
		if !slices.Contains(hello.Keep, id) {
			a.checkpoints.remove(id, backend.Checkpoint.Release)
		}
	}
	a.backend.SetBudget(hello.Budget.Memory, hello.Budget.NoSpares)
	h := &host{agent: a, link: link.New(link.Guest, maxCalls)}
	a.host.Store(h)
	fault.Go(h.serve, h.link.Fail)
	return nil
}

// relay takes a sandbox's connection to the host's proxy.
func (a *agent) relay(ctx context.Context, conn proxy.Conn) {
	if a.proxied.Acquire(ctx, 1) != nil {
		conn.Close()
		return
	}
	defer a.proxied.Release(1)
	stream := a.host.Load().link.Open()
	proxy.Join(ctx, proxy.End{Conn: conn, Reader: conn}, proxy.End{Conn: stream, Reader: stream})
}
