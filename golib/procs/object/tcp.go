package object

import (
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/object/sock"
)

// tcpRecord is the TCP sockets of one checkpoint, by how they are rebuilt.
type tcpRecord struct {
	idle      []*tcpSocket       `stored:"idle"` // neither listening nor connected
	listeners []*tcpListener     `stored:"listeners"`
	dialling  []*tcpSocket       `stored:"dialling"` // waiting for room in a listener's backlog
	refused   []*tcpSocket       `stored:"refused"`  // by a closed port
	ended     []*endedConnection `stored:"ended"`
	cut       []*tcpConnection   `stored:"cut"` // to the outside, and perhaps still in connect
	live      []*tcpConnection   `stored:"live"`
}

type tcpSocket struct {
	*socket `stored:"socket"`
	// local has port zero if the socket is not bound.
	local     sock.Address `stored:"local"`
	remote    sock.Address `stored:"remote"`
	shutRead  bool         `stored:"shutRead"`
	shutWrite bool         `stored:"shutWrite"`
	// incoming is what the peer has written and this end has not read.
	incoming sock.Stream `stored:"incoming"`
	// dialled says that the socket has sent nothing since it connected, so its connect may have been interrupted.
	dialled bool `stored:"dialled"`
	// pendingError says that the program has not yet been told of a reset or a refusal.
	pendingError bool `stored:"pendingError"`
}

// tcpConnection is made again by connecting from the same port, so the kernel sets up all that cannot be seen.
type tcpConnection struct {
	client *tcpSocket `stored:"client"`
	server *tcpSocket `stored:"server"`
}

// endedConnection is a socket whose connection has been reset, or closed both ways.
type endedConnection struct {
	tcpConnection `stored:"tcpConnection"`
	gotFIN        bool `stored:"gotFIN"`
}

// liveTCP is a TCP socket while Capture runs.
type liveTCP struct {
	*liveSocket
	*tcpSocket
	state sock.State
	tcp   *unix.TCPInfo
}

// tcpRoute is a connection's addresses, as one end sees them.
type tcpRoute struct{ local, remote netip.AddrPort }

func (t *tcpSocket) route() tcpRoute { return tcpRoute{t.local.Endpoint(), t.remote.Endpoint()} }

func (r tcpRoute) back() tcpRoute { return tcpRoute{r.remote, r.local} }

// standIn is the closed peer of a socket.
func (t *tcpSocket) standIn() *tcpSocket {
	return &tcpSocket{socket: &socket{Type: t.Type, gone: true}, local: t.remote, remote: t.local}
}

// tcpSurvey sorts the TCP sockets into a record.
type tcpSurvey struct {
	*socketSurvey
	tcpRecord
	// unmatched is the connected sockets that are not yet in the record.
	unmatched map[tcpRoute]*liveTCP
}

func (v *socketSurvey) recordTCP() (tcpRecord, error) {
	t := &tcpSurvey{socketSurvey: v, unmatched: map[tcpRoute]*liveTCP{}}
	var listeners, connected []*liveTCP
	for _, s := range v.tcp {
		_ = v.trim()
		l, err := examineTCP(s)
		switch {
		case err != nil:
		case t.isOutside(l):
			t.recordOutside(l)
		case l.state == sock.Listening:
			listeners = append(listeners, l)
		case l.state == sock.SynSent:
			t.dialling = append(t.dialling, l.tcpSocket)
		case l.state == sock.Closed:
			err = t.recordClosed(l)
		default:
			connected = append(connected, l)
			t.unmatched[l.route()] = l
		}
		if err != nil {
			return tcpRecord{}, err
		}
	}
	if err := forEach(v.trim, connected, t.recordConnected)(); err != nil {
		return tcpRecord{}, err
	}
	for _, l := range listeners {
		_ = v.trim()
		if err := t.recordListener(l, listeners); err != nil {
			return tcpRecord{}, err
		}
	}
	for _, l := range t.unmatched {
		return tcpRecord{}, l.passing("a connection that is still being made")
	}
	return t.tcpRecord, nil
}

func examineTCP(s *liveSocket) (l *liveTCP, err error) {
	shutRead := s.handle().Shows(unix.POLLRDHUP) // before the state, which tells if a FIN is the cause
	l = &liveTCP{liveSocket: s}
	if l.tcp, err = s.handle().Info(); err != nil {
		return nil, s.explain(err)
	}
	l.state = sock.State(l.tcp.State)
	l.tcpSocket = &tcpSocket{
		socket: s.saved, local: s.handle().Name(), shutRead: shutRead && !l.state.GotFIN(), shutWrite: l.state.SentFIN(),
		dialled: l.tcp.Bytes_acked == 1 && l.tcp.Bytes_sent == 0 && !l.state.SentFIN(),
	}
	l.remote = s.handle().LastPeerName(l.local)
	l.options = s.handle().Options(s.saved.Type, l.remote != "")
	switch {
	case s.handle().HasUpperLayer():
		return nil, s.refuse("a TCP socket with kernel TLS")
	case l.state == sock.SynReceived || l.state == sock.SynSent && l.tcp.Segs_out == 0 || l.state == sock.SynSent && l.tcp.Bytes_sent > 0:
		return nil, s.passing("a Fast Open in progress")
	case l.state != sock.Closed && s.handle().Shows(unix.POLLERR):
		return nil, s.passing("an unread error queue")
	}
	return l, nil
}

func (t *tcpSurvey) recordConnected(l *liveTCP) error {
	peer := t.unmatched[l.route().back()]
	switch {
	case t.unmatched[l.route()] == nil: // recorded with its peer
		return nil
	case peer != nil:
		if err := errors.Join(t.readIncoming(l, peer), t.readIncoming(peer, l)); err != nil {
			return err
		}
		if peer.dialled {
			l, peer = peer, l
		}
		t.live = append(t.live, &tcpConnection{client: l.tcpSocket, server: peer.tcpSocket})
		delete(t.unmatched, peer.route())
	case l.state.GotFIN():
		if l.handle().Unacknowledged(l.state) > 0 {
			return l.passing("a connection that is being reset")
		}
		if err := t.readIncoming(l, nil); err != nil {
			return err
		}
		t.live = append(t.live, &tcpConnection{client: l.tcpSocket, server: l.standIn()})
	case l.tcp.Bytes_received > 0:
		// No descriptor leads to the rest, until it arrives.
		const largestSendQueue = 8 << 20
		if err := l.handle().MakeRoom(l.handle().Count(unix.SIOCINQ) + largestSendQueue); err != nil {
			return l.explain(err)
		}
		return l.passing("a closed peer whose last data does not fit in its receive buffer")
	default: // its listener has not accepted it
		return nil
	}
	delete(t.unmatched, l.route())
	return nil
}

// readIncoming records what is on its way to a socket. The peer is nil if all has arrived.
func (t *tcpSurvey) readIncoming(l, peer *liveTCP) (err error) {
	if peer == nil {
		l.incoming, err = l.handle().Unread()
	} else {
		l.incoming, err = peer.handle().StreamTo(l.handle(), peer.state)
	}
	const surelyFits = 1 << 20
	if size := len(l.incoming.Data); err == nil && size > surelyFits {
		var capacity int
		if capacity, err = t.maker.Capacity(); err == nil && size > capacity {
			err = sock.Unreadable(fmt.Sprintf("%d bytes unread, where a new connection holds %d", size, capacity))
		}
	}
	return l.explain(err)
}

// recordClosed tells apart the sockets that TCP calls closed. Reading a pending error would clear it,
// so it is inferred: on loopback there are only resets and timeouts.
func (t *tcpSurvey) recordClosed(l *liveTCP) error {
	failed := l.handle().Shows(unix.POLLERR)
	l.pendingError = failed
	if failed && (l.remote == "" || l.tcp.Retransmits > 0 && l.tcp.Bytes_acked > 0 || l.tcp.Probes > 0) {
		return l.passing("a timeout that has not been reported yet")
	}
	if l.remote != "" && !l.neverMade() {
		ended, err := t.readEnded(l)
		t.ended = append(t.ended, ended)
		return err
	}
	if l.route().remote.Addr().Is4() && t.leadsOutside(l) {
		l.remote = closedPort(l.remote)
	} else if failed && l.tcp.Segs_in == 0 {
		return l.passing("a timeout that has not been reported yet")
	}
	if err := t.forgetStalePort(l); err != nil {
		return l.explain(err)
	}
	if l.remote != "" {
		t.refused = append(t.refused, l.tcpSocket)
	} else {
		t.idle = append(t.idle, l.tcpSocket)
	}
	return nil
}

// neverMade relies on this: only a finished handshake measures a round trip.
func (l *liveTCP) neverMade() bool {
	return l.tcp.Bytes_acked == 0 && l.tcp.Bytes_received == 0 && l.tcp.Min_rtt == ^uint32(0)
}

func (t *tcpSurvey) readEnded(l *liveTCP) (ended *endedConnection, err error) {
	ended = &endedConnection{tcpConnection: tcpConnection{client: l.standIn(), server: l.tcpSocket}}
	if ended.gotFIN, err = l.handle().EndedWithFIN(); err != nil {
		return nil, l.explain(err)
	}
	return ended, t.readIncoming(l, nil)
}

// forgetStalePort tries the port: getsockname goes on showing one that a failed connect has given back.
func (t *tcpSurvey) forgetStalePort(l *liveTCP) error {
	address := l.local
	if address.Endpoint().Port() == 0 {
		return nil
	}
	probe, err := t.maker.New(l.saved.Type)
	if err != nil {
		return err
	}
	defer t.maker.Discard(probe)
	if probe.Bind(address) == nil {
		l.local = address.Wildcard().WithPort(0)
	}
	return nil
}
