// Package agent serves an engine to the host, from inside a microVM.
package agent

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"deltabox/golib/api/call"
	"deltabox/golib/engine"
	"deltabox/golib/fault"
	"deltabox/golib/microvm/link"
	"deltabox/golib/microvm/protocol"
	"deltabox/golib/proxy"
)

// maxCalls is far beyond what a host has in flight.
const maxCalls = 1 << 16

// Options say where an agent works.
type Options struct {
	Store engine.StoreOptions
	// Staging is a directory outside the store, for what is on its way in or out.
	Staging string
	// Reseed comes first on each connection. Both act on the whole machine.
	Reseed   func(entropy []byte) error
	SetClock func(nanoseconds int64) error
}

// agent outlives its links: a machine that is restored from a snapshot has the checkpoints of its source.
type agent struct {
	Options
	stores      engine.Stores
	checkpoints table[string, engine.Checkpoint]
	proxied     *semaphore.Weighted
	host        atomic.Pointer[host]
}

// host is the program at the other end of one link, and what it has made.
type host struct {
	*agent
	link      *link.Link
	store     *engine.Store
	sandboxes table[uint64, *engine.Sandbox]
	processes table[uint64, *engine.Process]
}

// Serve answers one connection after another, until the listener fails.
func Serve(listener net.Listener, options Options) error {
	a := &agent{Options: options, proxied: semaphore.NewWeighted(protocol.MaxProxied)}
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

func (a *agent) startOver(hello protocol.Hello) error {
	if old := a.host.Load(); old != nil {
		old.link.Fail(errors.New("the machine has been copied"))
		old.sandboxes.seal((*engine.Sandbox).Close)
	}
	for _, id := range a.checkpoints.keys() {
		if !slices.Contains(hello.Keep, id) {
			a.checkpoints.remove(id, engine.Checkpoint.Release)
		}
	}
	opened, err := a.openStore(hello.Budget).Await()
	if err != nil {
		return err
	}
	h := &host{agent: a, link: link.New(link.Guest, maxCalls)}
	h.store, _ = opened.(*engine.Store)
	a.host.Store(h)
	fault.Go(h.serve, h.link.Fail)
	return nil
}

// openStore gives the same store each time, with the new budget.
func (a *agent) openStore(budget protocol.Budget) *call.Call {
	options := a.Store
	options.Memory, options.NoSpares = budget.Memory, budget.NoSpares
	return a.stores.Open(options)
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
