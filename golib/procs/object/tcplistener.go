package object

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/object/sock"
)

type tcpListener struct {
	*tcpSocket `stored:"tcpSocket"`
	backlog    int                  `stored:"backlog"`
	waiting    []*waitingConnection `stored:"waiting"`
}

// waitingConnection is made, and not yet accepted.
type waitingConnection struct {
	client *tcpSocket  `stored:"client"`
	sent   sock.Stream `stored:"sent"`
	reset  bool        `stored:"reset"` // by a client that is gone
}

func (t *tcpSurvey) recordListener(l *liveTCP, listeners []*liveTCP) error {
	// TCP_INFO has no fields of its own for these.
	backlog, waiting := int(l.tcp.Sacked), int(l.tcp.Unacked)
	listener := &tcpListener{tcpSocket: l.tcpSocket, backlog: backlog}
	t.listeners = append(t.listeners, listener)
	if waiting == 0 {
		return nil
	}
	port := l.route().local.Port()
	rivals := slices.ContainsFunc(listeners, func(other *liveTCP) bool { return other != l && other.route().local == l.route().local })
	if rivals { // a hash that differs in each namespace chooses between them
		return l.passing("connections not yet accepted, on a port that SO_REUSEPORT shares")
	}
	if t.awaitsOutside(port) {
		return l.passing("a connection from outside that it has not accepted")
	}
	var clients []*liveTCP
	for route, client := range t.unmatched {
		if route.remote.Port() == port {
			clients = append(clients, client)
		}
	}
	if waiting == 1 && len(clients) == 1 && clients[0].dialled && clients[0].handle().Count(unix.SIOCOUTQ) == 0 &&
		l.options.Int(unix.SOL_TCP, unix.TCP_DEFER_ACCEPT) == 0 && l.reaches(clients[0], listeners) {
		listener.waiting = []*waitingConnection{{client: clients[0].tcpSocket}}
		delete(t.unmatched, clients[0].route())
		return nil
	}
	return t.requeue(l, listener, waiting)
}

// reaches reports whether a client can have come to no listener but this one.
func (l *liveTCP) reaches(client *liveTCP, listeners []*liveTCP) bool {
	return !slices.ContainsFunc(listeners, func(other *liveTCP) bool {
		return other != l && other.route().local.Port() == client.route().remote.Port()
	})
}

// requeue records a backlog whose order and data can be learnt in no other way than by accepting it.
// Each connection is then made again as a restore would, from the same socket and port. No process
// has seen the ends that this replaces.
func (t *tcpSurvey) requeue(l *liveTCP, listener *tcpListener, count int) error {
	b := &socketBuilder{Maker: t.maker, sockets: map[*socket]sock.Socket{listener.socket: l.handle()}}
	var failures []error
	for range count {
		accepted, err := t.maker.Accept(l.handle())
		if err != nil {
			failures = append(failures, l.explain(err))
			break
		}
		end := *l.descriptor
		end.fd, end.borrowed = int(accepted), nil
		waiting, err := t.readWaiting(b, &liveSocket{descriptor: &end, saved: &socket{Type: l.saved.Type}})
		if failures = append(failures, err); waiting != nil {
			listener.waiting = append(listener.waiting, waiting)
		}
		t.maker.Abort(accepted)
	}
	for _, waiting := range listener.waiting {
		if s, held := b.sockets[waiting.client.socket]; held {
			failures = append(failures, l.explain(s.Disconnect()))
		}
	}
	return errors.Join(append(failures, l.explain(b.fillBacklog(listener)))...)
}

// readWaiting gives as much of a connection as it could read, even with an error.
func (t *tcpSurvey) readWaiting(b *socketBuilder, accepted *liveSocket) (*waitingConnection, error) {
	server, err := examineTCP(accepted)
	if err != nil {
		return nil, err
	}
	waiting := &waitingConnection{client: server.standIn()}
	client := t.unmatched[server.route().back()]
	if client == nil {
		// It is closed, or was still dialling a moment ago and has sent nothing.
		if at := slices.IndexFunc(t.dialling, func(d *tcpSocket) bool { return d.route() == server.route().back() }); at >= 0 {
			held := t.tcp[slices.IndexFunc(t.tcp, func(s *liveSocket) bool { return s.saved == t.dialling[at].socket })]
			waiting.client, b.sockets[held.saved] = t.dialling[at], held.handle()
			waiting.client.dialled = true
			t.dialling = slices.Delete(t.dialling, at, at+1)
			return waiting, nil
		}
		waiting.sent.Data, err = server.handle().Drain()
		if waiting.reset = errors.Is(err, unix.ECONNRESET); waiting.reset {
			err = nil
		}
		return waiting, server.explain(err)
	}
	delete(t.unmatched, client.route())
	waiting.client, b.sockets[client.socket] = client.tcpSocket, client.handle()
	if waiting.sent, err = client.handle().StreamTo(server.handle(), client.state); err != nil {
		// The checkpoint is refused, but the bytes must still reach the program.
		_ = errors.Join(server.handle().SetInt(unix.SOL_SOCKET, unix.SO_OOBINLINE, 1), client.handle().Shutdown(false, true))
		waiting.sent.Data, _ = server.handle().Drain()
		return waiting, client.refuse("a TCP socket that sent urgent data before its connection was accepted")
	}
	return waiting, nil
}

func (b *socketBuilder) buildListener(l *tcpListener) error {
	s, err := b.bindTCP(l.tcpSocket)
	if err != nil {
		return err
	}
	return s.Listen(l.backlog)
}

func (b *socketBuilder) finishListener(l *tcpListener) error {
	// Connections inherit the options that their listener has when they arrive.
	if err := l.options.Apply(b.of(l.socket)); err != nil {
		return err
	}
	return b.fillBacklog(l)
}

func (b *socketBuilder) fillBacklog(l *tcpListener) error {
	if len(l.waiting) == 0 {
		return nil
	}
	s := b.of(l.socket)
	// Leave room for any client that is still dialling, and may slip in.
	failures := []error{s.Listen(2 * (l.backlog + len(l.waiting))), s.SetInt(unix.SOL_TCP, unix.TCP_DEFER_ACCEPT, 0)}
	for _, waiting := range l.waiting {
		failures = append(failures, b.makeRoom(), b.enqueue(waiting))
	}
	s = b.of(l.socket)
	return errors.Join(append(failures, s.Listen(l.backlog), l.options.Apply(s))...)
}

func (b *socketBuilder) enqueue(waiting *waitingConnection) (err error) {
	client := waiting.client
	s, exists := b.sockets[client.socket]
	if !exists {
		if s, err = b.create(client.socket); err != nil {
			return err
		}
	}
	// EINVAL says that the program bound the socket itself, so that it has kept its port.
	if err := s.BindShared(client.bindable(client.local)); err != nil && (!exists || !errors.Is(err, unix.EINVAL)) {
		return err
	}
	if err := client.dial(s); err != nil {
		return err
	}
	if err := s.Refill(sock.NotAccepted, waiting.sent); err != nil {
		return err
	}
	switch {
	case waiting.reset:
		s.Flush()
		b.Abort(s)
	case client.gone:
		b.Discard(s)
	default:
		return errors.Join(s.Shutdown(client.shutRead, client.shutWrite), client.options.Apply(s))
	}
	return nil
}
