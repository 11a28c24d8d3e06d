package object

import (
	"golang.org/x/sys/unix"

	"deltabox/golib/procs/object/sock"
)

type unixSocket struct {
	*socket `stored:"socket"`
	name    sock.Address `stored:"name"`
	// file is set if the name can be connected to, and a directory still has its file.
	file *socketFile `stored:"file"`

	peer *unixSocket `stored:"peer"`
	// accepted says which end of a stream got its name from a listener.
	accepted bool `stored:"accepted"`
	// met is SO_PEERCRED: who made the pair, connected to this socket, or called listen.
	met *socketCaller `stored:"met"`

	listening bool `stored:"listening"`
	backlog   int  `stored:"backlog"`
	// waiting is the clients of the connections that are not yet accepted. Each has caller set, and no peer.
	waiting []*unixSocket `stored:"waiting"`
	caller  *socketCaller `stored:"caller"`

	queue     []unixMessage `stored:"queue"`
	reset     bool          `stored:"reset"` // the peer was closed with data unread, so ECONNRESET is pending
	shutRead  bool          `stored:"shutRead"`
	shutWrite bool          `stored:"shutWrite"`
}

type liveUnix struct {
	*liveSocket
	*unixSocket
	diag sock.UnixInfo
}

// unixName is unique among bound sockets if it is abstract.
type unixName struct {
	kind int
	name sock.Address
}

func (u *unixSocket) key() unixName { return unixName{u.Kind, u.name} }

// unixSurvey links the Unix sockets to each other.
type unixSurvey struct {
	*socketSurvey
	live    []*liveUnix
	byInode map[uint64]*liveUnix
	// bearers counts the sockets that show each name.
	bearers map[unixName]int
}

func (v *socketSurvey) recordUnix() (all []*unixSocket, err error) {
	if len(v.unix) == 0 {
		return nil, nil
	}
	diags, err := v.maker.UnixSockets()
	if err != nil {
		return nil, err
	}
	u := &unixSurvey{socketSurvey: v, byInode: map[uint64]*liveUnix{}, bearers: map[unixName]int{}}
	for i := 0; i < len(v.unix); i++ { // the list grows as sockets are found in flight
		_ = v.trim()
		diag, inside := diags[v.unix[i].stat.Ino]
		if !inside {
			return nil, v.unix[i].refuse("a Unix socket of another network namespace")
		}
		if err := u.examine(v.unix[i], diag); err != nil {
			return nil, err
		}
	}
	for _, link := range []func(*liveUnix) error{u.linkWaiting, u.linkPeer, u.checkSenders} {
		if err := forEach(v.trim, u.live, link)(); err != nil {
			return nil, err
		}
	}
	for _, l := range u.live {
		all = append(all, l.unixSocket)
		if l.peer != nil && l.peer.gone {
			all = append(all, l.peer)
		}
	}
	return all, nil
}

func (u *unixSurvey) examine(s *liveSocket, diag sock.UnixInfo) (err error) {
	s.saved.options = s.handle().Options(s.saved.Type, false)
	l := &liveUnix{liveSocket: s, diag: diag, unixSocket: &unixSocket{
		socket: s.saved, name: s.handle().Name(), listening: diag.Listening, backlog: diag.Backlog,
		reset: s.handle().Shows(unix.POLLERR), shutRead: diag.ShutRead, shutWrite: diag.ShutWrite,
	}}
	u.live, u.byInode[s.stat.Ino] = append(u.live, l), l
	u.bearers[l.key()]++
	if creds, err := unix.GetsockoptUcred(s.local(), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil && int32(creds.Uid) != -1 {
		l.met = u.caller(creds)
	}
	if l.reset && (l.Kind == unix.SOCK_DGRAM || !diag.Connected || diag.Peer != 0) {
		return s.passing("an error that has not been reported yet")
	}
	if l.name.IsPath() && (l.Kind == unix.SOCK_DGRAM || !diag.Connected) {
		if l.file, err = u.recordSocketFile(s); err != nil {
			return err
		}
	}
	if l.Kind == unix.SOCK_DGRAM || diag.Connected {
		l.queue, err = u.recordQueue(s)
	}
	return err
}

// linkWaiting finds a listener's clients. Only accept could read what they have sent, and a Unix
// socket cannot be connected a second time.
func (u *unixSurvey) linkWaiting(l *liveUnix) (err error) {
	for _, inode := range l.diag.Waiting {
		client := u.byInode[inode]
		if client == nil {
			return l.passing("a connection not yet accepted, whose client has closed")
		}
		_ = u.trim()
		if client.handle().Count(unix.SIOCOUTQ) > 0 {
			return client.passing("data sent on a connection that is not yet accepted")
		}
		if client.caller, err = u.callerOf(client.owner); err != nil {
			return err
		}
		l.waiting = append(l.waiting, client.unixSocket)
	}
	return nil
}

func (u *unixSurvey) linkPeer(l *liveUnix) error {
	if !l.diag.Connected || l.caller != nil {
		return nil
	}
	if l.diag.Peer == 0 {
		l.peer = &unixSocket{socket: &socket{Type: l.saved.Type, gone: true}, name: l.handle().PeerName(), peer: l.unixSocket}
	} else if peer := u.byInode[l.diag.Peer]; peer != nil {
		l.peer = peer.unixSocket
		if l.Kind == unix.SOCK_DGRAM && peer.name == "" && (peer.diag.Peer != l.stat.Ino || l.met == nil) {
			return l.refuse("one of a pair of Unix sockets, whose other end has been connected elsewhere")
		}
	} else {
		return l.passing("a peer that no process of the sandbox holds")
	}
	if l.Kind != unix.SOCK_DGRAM && !l.peer.accepted {
		l.accepted = l.name != "" && (l.peer.name == "" || u.sharesName(l.unixSocket) || !l.peer.gone && !u.sharesName(l.peer))
		l.peer.accepted = l.peer.gone && !l.accepted && l.peer.name != ""
	}
	if !l.peer.gone || l.peer.accepted || !l.peer.name.IsAbstract() {
		return nil
	}
	if u.bearers[l.peer.key()] > 0 {
		return l.passing("a closed peer whose name another socket has taken")
	}
	if l.Kind != unix.SOCK_DGRAM { // datagram sockets can share a stand-in
		u.bearers[l.peer.key()]++
	}
	return nil
}

// sharesName is true only of an accepted socket, which shows its listener's name without holding it.
// Where it is true of neither end of a stream, either end that has a name can play that part.
func (u *unixSurvey) sharesName(s *unixSocket) bool {
	return s.name.IsAbstract() && u.bearers[s.key()] > 1
}

// checkSenders refuses datagrams that a connected socket would no longer let in.
func (u *unixSurvey) checkSenders(l *liveUnix) error {
	for _, message := range l.queue {
		if l.Kind == unix.SOCK_DGRAM && l.peer != nil && (message.from != l.peer.name || l.name == "" && l.peer.peer != l.unixSocket) {
			return l.passing("unread datagrams from before it was connected")
		}
	}
	return nil
}
