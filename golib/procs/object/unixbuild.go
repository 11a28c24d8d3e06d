package object

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/object/sock"
	"deltabox/golib/sys/ptrace"
)

// unixTarget is how to reach a bound socket: by its abstract name, or by a descriptor of its file.
type unixTarget struct {
	name sock.Address
	file int
}

// descriptors lists what a caller needs to reach the target from a socket. The file comes last.
func (d unixTarget) descriptors(from sock.Socket) []int {
	if d.name.IsPath() {
		return []int{int(from), d.file}
	}
	return []int{int(from)}
}

// address takes the caller's descriptor of the file.
func (d unixTarget) address(file int) sock.Address {
	if d.name.IsPath() {
		return sock.FileAddress(file)
	}
	return d.name
}

type unixBuilder struct {
	*socketBuilder
	doors    map[*unixSocket]unixTarget
	named    map[unixName]*unixSocket
	standIns []*unixSocket
	hungUp   map[*unixSocket]bool // their queues are filled, and their stand-in peers closed
	// hasOptions is true of those whose options are known to be right already.
	hasOptions map[*unixSocket]bool
}

// buildUnix makes connections before any socket holds the names that they borrow, and fills queues last:
// a descriptor in flight may be any socket, or an object that needs the descriptor tables.
func (s *socketBuilder) buildUnix(all []*unixSocket) error {
	b := &unixBuilder{
		socketBuilder: s, doors: map[*unixSocket]unixTarget{}, named: map[unixName]*unixSocket{},
		hungUp: map[*unixSocket]bool{}, hasOptions: map[*unixSocket]bool{},
	}
	if err := forEach(b.makeRoom, all, func(u *unixSocket) error {
		if err := b.buildConnected(u); err != nil {
			return err
		}
		return b.hangUp(u)
	})(); err != nil {
		return err
	}
	all = slices.DeleteFunc(slices.Clone(all), func(u *unixSocket) bool { return u.gone && b.hungUp[u.peer] })
	for _, stage := range []func() error{
		forEach(b.makeRoom, all, b.buildNamed),
		forEach(b.makeRoom, all, b.listen),
		func() error { return b.connectDatagrams(all) },
		forEach(b.makeRoom, all, b.finishFile),
	} {
		if err := stage(); err != nil {
			return err
		}
	}
	b.afterwards(func() error {
		defer func() { b.own(b.Detach()...) }()
		if err := forEach(b.makeRoom, all, b.refill)(); err != nil {
			return err
		}
		return forEach(b.makeRoom, slices.Concat(all, b.standIns), b.finish)()
	})
	return nil
}

func (b *unixBuilder) bind(u *unixSocket, s sock.Socket) (target unixTarget, err error) {
	target.name = u.name
	switch {
	case u.name == "":
		return target, nil
	case u.name.IsAbstract():
		return target, s.Bind(u.name)
	case u.file != nil:
		target.file, err = u.file.bind(b.scope.Tree, s, u.name)
	default:
		target.file, err = s.BindUnlinked(u.name)
	}
	return target, err
}

// buildNamed binds a socket, which may be connected already, and makes it first if it is not.
func (b *unixBuilder) buildNamed(u *unixSocket) (err error) {
	if u.accepted {
		return nil
	}
	made := b.has(u.socket)
	if namesake := b.named[u.key()]; !made && u.gone && u.name.IsAbstract() && namesake != nil { // several sockets had this peer
		b.sockets[u.socket], b.doors[u] = b.of(namesake.socket), b.doors[namesake]
		return nil
	}
	if !made {
		if _, err = b.create(u.socket); err != nil {
			return err
		}
	}
	b.named[u.key()] = u
	b.doors[u], err = b.bind(u, b.of(u.socket))
	if err == nil && u.name.IsPath() {
		b.own(b.doors[u].file)
	}
	return err
}

// buildConnected makes both ends of a stream, or of a pair of datagram sockets.
func (b *unixBuilder) buildConnected(u *unixSocket) error {
	if b.has(u.socket) || u.gone || u.peer == nil || u.peer.peer != u || u.peer == u {
		return nil
	}
	switch {
	case u.accepted:
		return b.buildAccepted(u, u.peer)
	case u.peer.accepted:
		return b.buildAccepted(u.peer, u)
	case u.met != nil:
		return b.buildPair(u)
	}
	return nil
}

// hangUp closes a stand-in peer at once if it has no more to do, since no process can hold it meanwhile.
func (b *unixBuilder) hangUp(u *unixSocket) error {
	if u.gone || u.Kind == unix.SOCK_DGRAM || u.peer == nil || !u.peer.gone || !b.has(u.peer.socket) || u.peer.name != "" && !u.peer.accepted ||
		slices.ContainsFunc(u.queue, func(m unixMessage) bool { return len(m.rights) > 0 }) {
		return nil
	}
	err := errors.Join(b.refill(u), b.finish(u.peer))
	b.hungUp[u] = true
	return err
}

// buildAccepted goes through a listener of the same name, which lasts only so long.
func (b *unixBuilder) buildAccepted(server, client *unixSocket) error {
	listener, err := b.New(server.Type)
	if err != nil {
		return err
	}
	defer b.Discard(listener)
	target, err := b.bind(server, listener)
	if err != nil {
		return err
	}
	if target.name.IsPath() {
		defer unix.Close(target.file)
	}
	s, err := b.create(client.socket)
	if err != nil {
		return err
	}
	if err := b.listenAs(client.met, listener, 1); err != nil {
		return err
	}
	if err := b.connectAs(server.met, s, target); err != nil {
		return err
	}
	accepted, err := b.Accept(listener)
	if err != nil {
		return err
	}
	return b.adopt(server.socket, accepted)
}

func (b *unixBuilder) listenAs(caller *socketCaller, s sock.Socket, backlog int) error {
	_, err := caller.run(b.scope, []int{int(s)}, func(batch *ptrace.Batch, fds []int) {
		batch.Call("listen on a Unix socket", unix.SYS_LISTEN, fds[0], backlog)
	})
	return err
}

func (b *unixBuilder) connectAs(caller *socketCaller, s sock.Socket, target unixTarget) error {
	_, err := caller.run(b.scope, target.descriptors(s), func(batch *ptrace.Batch, fds []int) {
		address := target.address(fds[len(fds)-1])
		batch.Call("connect to "+target.name.String(), unix.SYS_CONNECT, fds[0], batch.Data([]byte(address)), len(address))
	})
	return err
}

func (b *unixBuilder) listen(u *unixSocket) error {
	if !u.listening {
		return nil
	}
	s := b.of(u.socket)
	room := max(u.backlog, len(u.waiting))
	// Connections inherit SO_PASSCRED from their listener.
	if err := errors.Join(u.options.Apply(s), b.listenAs(u.met, s, room)); err != nil {
		return err
	}
	for _, client := range u.waiting {
		if err := b.makeRoom(); err != nil {
			return err
		}
		if err := b.connectAs(client.caller, b.of(client.socket), b.doors[u]); err != nil {
			return err
		}
	}
	if room != u.backlog {
		return b.listenAs(u.met, b.of(u.socket), u.backlog)
	}
	return nil
}

// connectDatagrams connects each socket after those that connect to it: from then on it would refuse them.
func (b *unixBuilder) connectDatagrams(all []*unixSocket) error {
	callers := map[*unixSocket][]*unixSocket{}
	for _, u := range all {
		if u.Kind == unix.SOCK_DGRAM && u.peer != nil {
			callers[u.peer] = append(callers[u.peer], u)
		}
	}
	visited := map[*unixSocket]bool{}
	var connect func(u *unixSocket) error
	connect = func(u *unixSocket) error {
		if visited[u] || u.gone || u.Kind != unix.SOCK_DGRAM || u.peer == nil {
			return nil
		}
		visited[u] = true
		target := b.doors[u.peer]
		if err := forEach(b.makeRoom, callers[u], connect)(); err != nil || target.name == "" {
			return err
		}
		return b.of(u.socket).Connect(target.address(target.file))
	}
	return forEach(b.makeRoom, all, connect)()
}

func (b *unixBuilder) finishFile(u *unixSocket) error {
	if u.file == nil {
		return nil
	}
	return u.file.finish(b.scope.Tree, b.doors[u].file)
}

func (b *unixBuilder) finish(u *unixSocket) error {
	if b.hasOptions[u] && !u.shutRead && !u.shutWrite {
		return nil
	}
	s := b.of(u.socket)
	if u.gone {
		b.Discard(s)
		return nil
	}
	return errors.Join(s.Shutdown(u.shutRead, u.shutWrite), u.options.Apply(s))
}
