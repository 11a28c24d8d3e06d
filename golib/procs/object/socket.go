package object

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault/failpoint"
	"deltabox/golib/procs/object/sock"
	"deltabox/golib/procs/refusal"
)

func init() { kinds = append(kinds, kind{claims: isSocket, capture: captureSocket}) }

// socket is what every kind of socket has. Sockets are recorded and rebuilt all together, as a
// network, since a connection has two ends.
type socket struct {
	sock.Type `stored:"Type"`
	options   sock.Options `stored:"options"`
	uid       int          `stored:"uid"`
	gid       int          `stored:"gid"`
	mode      int          `stored:"mode"`
	// gone marks a stand-in for a socket that has been closed. It does what that one did, and is closed in turn.
	gone bool `stored:"gone"`
}

// network is the sockets of one checkpoint.
type network struct {
	unix    []*unixSocket    `stored:"unix"`
	tcp     tcpRecord        `stored:"tcp"`
	udp     []*udpSocket     `stored:"udp"`
	netlink []*netlinkSocket `stored:"netlink"`
}

// inFlight yields the descriptions that wait in the queues.
func (n *network) inFlight(yield func(*description) bool) {
	for _, u := range n.unix {
		for _, message := range u.queue {
			for _, d := range message.rights {
				if !yield(d) {
					return
				}
			}
		}
	}
}

// liveSocket is a socket of the stopped sandbox, while Capture runs.
type liveSocket struct {
	*descriptor
	saved *socket
}

// handle lasts until the borrowed descriptors are next trimmed.
func (s *liveSocket) handle() sock.Socket { return sock.Socket(s.local()) }

// socketSurvey gathers the sockets that Capture meets.
type socketSurvey struct {
	*capturer
	maker                   *sock.Maker
	unix, tcp, udp, netlink []*liveSocket
	done                    bool
}

func isSocket(d *descriptor) bool { return d.is(unix.S_IFSOCK) && !d.pathOnly() }

func captureSocket(c *capturer, d *descriptor) (object, error) {
	type key struct{}
	survey, _ := once(c.shared, key{}, func() (*socketSurvey, error) {
		survey := &socketSurvey{capturer: c, maker: sock.NewMaker(c.scope.Init)}
		c.afterwards(survey.record)
		return survey, nil
	})
	s := &liveSocket{descriptor: d}
	s.saved = &socket{Type: s.handle().Type(), uid: int(d.stat.Uid), gid: int(d.stat.Gid), mode: int(d.stat.Mode & 0o777)}
	switch t := s.saved.Type; {
	case survey.done:
		return nil, d.refuse("a socket that no process can reach")
	case t.Family == unix.AF_NETLINK:
		survey.netlink = append(survey.netlink, s)
	case s.handle().HasFilter():
		return nil, d.refuse("a socket with a filter")
	case t.Family == unix.AF_UNIX:
		survey.unix = append(survey.unix, s)
	case t.Kind == unix.SOCK_STREAM && t.Protocol == unix.IPPROTO_TCP:
		survey.tcp = append(survey.tcp, s)
	case t.Kind == unix.SOCK_DGRAM && t.Protocol == unix.IPPROTO_UDP:
		survey.udp = append(survey.udp, s)
	default:
		return nil, d.refuse(fmt.Sprintf("a socket of family %d, type %d and protocol %d", t.Family, t.Kind, t.Protocol))
	}
	return s.saved, nil
}

func (v *socketSurvey) record() (err error) {
	defer v.maker.Close()
	defer func() { v.done = true }()
	n := &network{}
	v.keep(n)
	if err := failpoint.Check("sockets-capture"); err != nil {
		return err
	}
	// Unix sockets come first: their queues may hold more sockets.
	if n.unix, err = v.recordUnix(); err != nil {
		return err
	}
	if n.udp, err = v.recordUDP(); err != nil {
		return err
	}
	if n.netlink, err = v.recordNetlink(); err != nil {
		return err
	}
	maps.DeleteFunc(v.scope.Seen, func(inode uint64, _ sock.Seen) bool {
		return !slices.ContainsFunc(slices.Concat(v.unix, v.udp), func(s *liveSocket) bool { return s.stat.Ino == inode })
	})
	n.tcp, err = v.recordTCP()
	return err
}

// passing refuses a state that the programs usually end by themselves.
func (s *liveSocket) passing(state string) error {
	return refusal.Transient(s.refuse(s.noun() + " with " + state))
}

func (s *liveSocket) noun() string {
	switch {
	case s.saved.Family == unix.AF_UNIX:
		return "a Unix socket"
	case s.saved.Family == unix.AF_NETLINK:
		return "a netlink socket"
	case s.saved.Kind == unix.SOCK_STREAM:
		return "a TCP socket"
	}
	return "a UDP socket"
}

// explain says which socket an error is about.
func (s *liveSocket) explain(err error) error {
	var state sock.Unreadable
	switch {
	case err == nil:
		return nil
	case errors.As(err, &state):
		return s.passing(string(state))
	}
	return fmt.Errorf("%s of %s: %w", s.role, s.owner, err)
}

// datagrams copies the queue of a socket that keeps message boundaries.
func (v *socketSurvey) datagrams(s *liveSocket) ([]sock.Message, error) {
	seen := v.scope.Seen[s.stat.Ino]
	messages, err := s.handle().PeekDatagrams(s.saved.Type, &seen)
	if delete(v.scope.Seen, s.stat.Ino); seen.IsNeeded() && v.scope.Seen != nil {
		v.scope.Seen[s.stat.Ino] = seen
	}
	return messages, s.explain(err)
}

// socketBuilder makes one restore's sockets.
type socketBuilder struct {
	*rebuilder
	*sock.Maker
	sockets map[*socket]sock.Socket // but for those that are handed over
	fresh   []*socket               // adopted since then
	// temporary is a listener that served the last TCP connection, and may serve the next.
	temporary *temporaryListener
}

// of gives the copy of a socket, which lasts until the next makeRoom.
func (b *socketBuilder) of(s *socket) sock.Socket {
	if made, held := b.sockets[s]; held {
		return made
	}
	fd, _ := b.local(b.byObject[s].description) // the borrowed descriptors keep any failure
	return sock.Socket(fd)
}

func (b *socketBuilder) has(s *socket) bool {
	_, held := b.sockets[s]
	return held || b.rebuilder != nil && b.byObject[s] != nil && b.byObject[s].made
}

// makeRoom hands sockets over early if they are many. Those that are unfinished are borrowed back.
func (b *socketBuilder) makeRoom() error {
	if b.rebuilder == nil {
		return nil
	}
	if len(b.fresh) >= atOnce() {
		for _, s := range b.fresh {
			if p := b.byObject[s]; p != nil && p.home != nil && !p.made {
				fd := b.Release(b.sockets[s])
				delete(b.sockets, s)
				if err := b.accept(p, fd); err != nil {
					return err
				}
			}
		}
		b.fresh = nil
	}
	return b.rebuilder.makeRoom()
}

type socketBuilderKey struct{}

func (n *network) restore(r *rebuilder) error {
	b := &socketBuilder{rebuilder: r, Maker: sock.NewMaker(r.scope.Init), sockets: map[*socket]sock.Socket{}}
	r.shared[socketBuilderKey{}] = b
	defer func() { b.fresh = nil; r.own(b.Detach()...) }()
	if err := failpoint.Check("sockets-restore"); err != nil {
		return err
	}
	if err := b.buildTCP(&n.tcp); err != nil {
		return err
	}
	if err := b.buildUDP(n.udp); err != nil {
		return err
	}
	if err := forEach(b.makeRoom, n.netlink, b.buildNetlink)(); err != nil {
		return err
	}
	return b.buildUnix(n.unix)
}

func (s *socket) rebuild(r *rebuilder) (int, error) {
	b := r.shared[socketBuilderKey{}].(*socketBuilder)
	return duplicate(int(b.sockets[s]))
}

// create makes a socket that is ready to be bound.
func (b *socketBuilder) create(s *socket) (sock.Socket, error) {
	made, err := b.New(s.Type)
	if err == nil {
		err = b.adopt(s, made)
	}
	if err == nil {
		err = s.options.Prepare(made)
	}
	return made, err
}

// adopt takes a socket for the copy of a recorded one. SO_REUSEPORT groups go by its owner.
func (b *socketBuilder) adopt(s *socket, made sock.Socket) (err error) {
	b.sockets[s], b.fresh = made, append(b.fresh, s)
	if s.uid != 0 || s.gid != 0 {
		err = unix.Fchown(int(made), s.uid, s.gid)
	}
	if err == nil && s.mode != 0o777 && !s.gone {
		err = unix.Fchmod(int(made), uint32(s.mode))
	}
	if err != nil {
		return fmt.Errorf("set a socket's owner and mode: %w", err)
	}
	return nil
}

// bindable gives what to bind an IP socket to before it is connected. Binding to one IPv6 address
// sets IPV6_V6ONLY, so a socket without it got that address by connecting.
func (s *socket) bindable(local sock.Address) sock.Address {
	if !s.gone && local.Endpoint().Addr().Is6() && s.options.Int(unix.SOL_IPV6, unix.IPV6_V6ONLY) == 0 {
		return local.Wildcard()
	}
	return local
}
