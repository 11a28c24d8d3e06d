package object

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/object/sock"
)

// buildTCP makes connections before listeners, which would take their ports and their SYNs.
// Until all are made, every socket has SO_REUSEADDR.
func (b *socketBuilder) buildTCP(t *tcpRecord) error {
	for _, stage := range []func() error{
		forEach(b.makeRoom, t.ended, b.buildEnded),
		forEach(b.makeRoom, t.cut, b.buildCut),
		b.closeTemporary,
		forEach(b.makeRoom, t.refused, b.buildRefused),
		forEach(b.makeRoom, t.live, b.buildConnection),
		b.closeTemporary,
		forEach(b.makeRoom, t.listeners, b.buildListener),
		forEach(b.makeRoom, t.live, b.finishConnection),
		forEach(b.makeRoom, t.listeners, b.finishListener),
		forEach(b.makeRoom, t.idle, b.buildIdle),
		forEach(b.makeRoom, t.dialling, b.buildDialling),
	} {
		if err := stage(); err != nil {
			return err
		}
	}
	return nil
}

// bindTCP makes a socket on its recorded port, which it lets others share.
func (b *socketBuilder) bindTCP(t *tcpSocket) (sock.Socket, error) {
	s, err := b.create(t.socket)
	if err == nil {
		err = s.SetInt(unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	}
	if err == nil && t.local.Endpoint().Port() != 0 {
		err = s.BindShared(t.bindable(t.local))
	}
	return s, err
}

// dial connects a bound socket. The kernel reports success to one connect, and EISCONN to those after it:
// that one is left for the program if it may be in the middle of the call.
func (t *tcpSocket) dial(s sock.Socket) error {
	if err := s.Connect(t.remote); err != nil {
		return err
	}
	if err := s.Await(unix.POLLOUT | unix.POLLERR); err != nil || t.dialled && !s.Shows(unix.POLLERR) {
		return err
	}
	return s.Connect(t.remote)
}

// temporaryListener is a listener that lasts only while connections are made to ends that are alike.
// Each listen makes the kernel look at every socket on the port.
type temporaryListener struct {
	sock.Socket
	like *tcpSocket
}

func (d *temporaryListener) serves(t *tcpSocket) bool {
	return d.like.local == t.local && d.like.Type == t.Type && d.like.gone == t.gone && slices.Equal(d.like.options, t.options) &&
		[3]int{d.like.uid, d.like.gid, d.like.mode} == [3]int{t.uid, t.gid, t.mode}
}

func (b *socketBuilder) openDoorway(server *tcpSocket) (sock.Socket, error) {
	if b.temporary != nil {
		return b.temporary.Socket, nil
	}
	listener, err := b.bindTCP(server)
	if err != nil {
		return -1, err
	}
	b.temporary = &temporaryListener{listener, server}
	return listener, listener.Listen(1)
}

func (b *socketBuilder) closeTemporary() error {
	if b.temporary != nil {
		b.Discard(b.temporary.Socket)
		b.temporary = nil
	}
	return nil
}

// connectEnds joins a connection's ends. Call closeTemporary after the last.
func (b *socketBuilder) connectEnds(c *tcpConnection) (client, server sock.Socket, err error) {
	if b.temporary != nil && (!b.temporary.serves(c.server) || c.client.route().local.Port() == c.server.route().local.Port()) {
		_ = b.closeTemporary()
	}
	if client, err = b.bindTCP(c.client); err != nil {
		return -1, -1, err
	}
	if c.client == c.server { // TCP lets a socket connect to itself
		return client, client, c.client.dial(client)
	}
	listener, err := b.openDoorway(c.server)
	if err != nil {
		return -1, -1, err
	}
	if err := c.client.dial(client); err != nil {
		return -1, -1, err
	}
	if err := listener.Await(unix.POLLIN); err != nil {
		return -1, -1, err
	}
	if server, err = b.Accept(listener); err != nil {
		return -1, -1, err
	}
	return client, server, b.adopt(c.server.socket, server)
}

func (b *socketBuilder) buildConnection(c *tcpConnection) error {
	client, server, err := b.connectEnds(c)
	if err == nil {
		err = client.Refill(server, c.server.incoming)
	}
	if err == nil && client != server {
		err = server.Refill(client, c.client.incoming)
	}
	if err != nil {
		return err
	}
	if c.server.gone {
		b.Discard(server)
		return errors.Join(client.Await(unix.POLLRDHUP), client.Shutdown(false, c.client.shutWrite))
	}
	return errors.Join(c.client.shut(client, c.server, server), c.server.shut(server, c.client, client))
}

// shut repeats a socket's shutdown, and waits for its FIN unless that is behind data which has not arrived.
func (t *tcpSocket) shut(s sock.Socket, peer *tcpSocket, other sock.Socket) error {
	err := s.Shutdown(t.shutRead, t.shutWrite)
	if err == nil && t.shutWrite && peer.incoming.Arrived == len(peer.incoming.Data) && s.Count(unix.SIOCOUTQNSD) == 0 {
		return other.Await(unix.POLLRDHUP)
	}
	return err
}

func (b *socketBuilder) finishConnection(c *tcpConnection) error {
	if c.server.gone {
		return b.finishTCP(c.client)
	}
	return errors.Join(b.finishTCP(c.client), b.finishTCP(c.server))
}

// finishTCP sets the options. TCP_USER_TIMEOUT would end a full connection while its restore waits as a spare.
func (b *socketBuilder) finishTCP(t *tcpSocket) error {
	s := b.of(t.socket)
	timeout := t.options.Int(unix.SOL_TCP, unix.TCP_USER_TIMEOUT)
	if err := t.options.Apply(s); err != nil || timeout == 0 {
		return err
	}
	b.atWake(t.socket, func(fd int) error { return sock.Socket(fd).SetInt(unix.SOL_TCP, unix.TCP_USER_TIMEOUT, timeout) })
	return s.SetInt(unix.SOL_TCP, unix.TCP_USER_TIMEOUT, 0)
}

// buildEnded has a stand-in send the unread data, and then reset the connection. The socket is the
// accepted end, which gives its port back as the connection ends.
func (b *socketBuilder) buildEnded(e *endedConnection) error {
	standIn, s, err := b.connectEnds(&e.tcpConnection)
	if err != nil {
		return err
	}
	if err := standIn.Refill(s, e.server.incoming); err != nil {
		return err
	}
	if e.gotFIN {
		if err := errors.Join(standIn.Shutdown(false, true), s.Await(unix.POLLRDHUP)); err != nil {
			return err
		}
	}
	b.Abort(standIn)
	return e.server.finishFailed(s)
}

func (t *tcpSocket) finishFailed(s sock.Socket) error {
	if err := s.Await(unix.POLLERR); err != nil {
		return fmt.Errorf("end a connection to %s again: %w", t.remote, err)
	}
	if !t.pendingError {
		s.TakeError()
	}
	return t.options.Apply(s)
}

func (b *socketBuilder) buildRefused(t *tcpSocket) error {
	s, err := b.bindTCP(t)
	if err != nil {
		return err
	}
	if err := s.Connect(t.remote); err != nil {
		return err
	}
	return t.finishFailed(s)
}

// buildIdle binds with the socket's own SO_REUSEADDR, which the kernel remembers for the port.
func (b *socketBuilder) buildIdle(t *tcpSocket) error {
	s, err := b.create(t.socket)
	if err == nil {
		err = t.options.Apply(s)
	}
	if local := t.local.Endpoint(); err == nil && local.Port() != 0 {
		err = s.BindShared(t.bindable(t.local))
	} else if err == nil && !local.Addr().IsUnspecified() && t.options.Int(unix.SOL_IP, unix.IP_BIND_ADDRESS_NO_PORT) != 0 {
		err = s.Bind(t.local)
	}
	if err != nil {
		return err
	}
	return s.Shutdown(t.shutRead, false)
}

// buildDialling leaves the SYN until the restore runs: a spare may wait for longer than TCP tries.
func (b *socketBuilder) buildDialling(t *tcpSocket) error {
	if err := b.buildIdle(t); err != nil {
		return err
	}
	b.atWake(t.socket, func(fd int) error {
		err := sock.Socket(fd).Connect(t.remote)
		if errors.Is(err, unix.ENETUNREACH) { // this sandbox has no network
			err = sock.Socket(fd).Connect(closedPort(t.remote))
		}
		return err
	})
	return nil
}
