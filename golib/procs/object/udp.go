package object

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/procs/object/sock"
)

type udpSocket struct {
	*socket   `stored:"socket"`
	local     sock.Address   `stored:"local"`
	remote    sock.Address   `stored:"remote"`
	queue     []sock.Message `stored:"queue"`
	refused   bool           `stored:"refused"` // ECONNREFUSED is pending
	shutRead  bool           `stored:"shutRead"`
	shutWrite bool           `stored:"shutWrite"`
}

func (u *udpSocket) port() uint16 { return u.local.Endpoint().Port() }

func (v *socketSurvey) recordUDP() (all []*udpSocket, err error) {
	users := map[uint16]int{}
	for _, s := range v.udp {
		_ = v.trim()
		u, err := v.recordUDPSocket(s)
		if err != nil {
			return nil, err
		}
		all = append(all, u)
		users[u.port()]++
	}
	// Each queue is refilled as soon as its socket is bound, when no later socket can take the datagrams.
	for i, u := range all {
		if len(u.queue) > 0 && users[u.port()] > 1 && slices.ContainsFunc(all[:i], u.competes) {
			return nil, v.udp[i].passing("unread datagrams, on an address that another socket shares")
		}
	}
	return all, nil
}

// competes reports whether datagrams meant for u could go to the other socket.
func (u *udpSocket) competes(other *udpSocket) bool {
	mine, theirs := u.local.Endpoint().Addr(), other.local.Endpoint().Addr()
	apart := func(s *udpSocket) bool {
		return s.Family == unix.AF_INET || s.options.Int(unix.SOL_IPV6, unix.IPV6_V6ONLY) != 0
	}
	return u.port() == other.port() && (mine == theirs || mine.IsUnspecified() || theirs.IsUnspecified()) &&
		(u.Family == other.Family || !apart(u) || !apart(other))
}

func (v *socketSurvey) recordUDPSocket(s *liveSocket) (u *udpSocket, err error) {
	s.saved.options = s.handle().Options(s.saved.Type, false)
	u = &udpSocket{
		socket: s.saved, local: s.handle().Name(), remote: s.handle().PeerName(),
		refused: s.handle().Shows(unix.POLLERR), shutRead: s.handle().Shows(unix.POLLRDHUP), shutWrite: s.handle().Shows(unix.POLLHUP),
	}
	errorQueue := u.options.Int(unix.SOL_IP, unix.IP_RECVERR) | u.options.Int(unix.SOL_IPV6, unix.IPV6_RECVERR) |
		u.options.Int(unix.SOL_SOCKET, unix.SO_TIMESTAMPING) | u.options.Int(unix.SOL_SOCKET, unix.SO_ZEROCOPY)
	switch {
	case u.refused && (errorQueue != 0 || u.remote == ""):
		return nil, s.passing("an unread error queue")
	case s.handle().HasAttachments():
		return nil, s.passing("a multicast group or an IPv6 extension header")
	case s.handle().Count(unix.SIOCOUTQ) > 0:
		return nil, s.passing("a datagram that is partly written")
	}
	if u.queue, err = v.datagrams(s); len(u.queue) > 0 && u.options.Int(unix.SOL_UDP, unix.UDP_GRO) != 0 {
		return nil, s.passing("unread datagrams that UDP_GRO may have joined")
	}
	// As with a connection, a restore has nothing from the outside left to read.
	u.queue = slices.DeleteFunc(slices.Clone(u.queue), func(m sock.Message) bool { return driver.IsRouted(m.From.Endpoint().Addr()) })
	return u, err
}

func (b *socketBuilder) buildUDP(all []*udpSocket) error {
	if err := forEach(b.makeRoom, all, b.bindUDP)(); err != nil {
		return err
	}
	return forEach(b.makeRoom, all, func(u *udpSocket) error {
		s := b.of(u.socket)
		if u.refused {
			nobody := u.remote
			if driver.IsRouted(nobody.Endpoint().Addr()) {
				nobody = closedPort(nobody)
			}
			if err := provokeRefusal(s, nobody.WithPort(unusedUDPPort(all))); err != nil {
				return err
			}
		}
		if u.remote != "" {
			if err := connectUDP(s, u.remote); err != nil {
				return err
			}
		}
		return errors.Join(s.Shutdown(u.shutRead, u.shutWrite), u.options.Apply(s))
	})()
}

// connectUDP works where there is no route to the outside: a socket that is bound to a device needs none.
func connectUDP(s sock.Socket, remote sock.Address) error {
	if err := s.Connect(remote); !errors.Is(err, unix.ENETUNREACH) {
		return err
	}
	return errors.Join(unix.BindToDevice(int(s), "lo"), s.Connect(remote), unix.BindToDevice(int(s), ""))
}

func (b *socketBuilder) bindUDP(u *udpSocket) error {
	s, err := b.create(u.socket)
	if err != nil || u.port() == 0 {
		return err
	}
	if err := s.SetInt(unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
		return err
	}
	if err := s.Bind(u.bindable(u.local)); err != nil {
		return err
	}
	return b.Deliver(s, u.queue)
}

// provokeRefusal leaves ECONNREFUSED pending, which outlasts a later connect.
func provokeRefusal(s sock.Socket, nobody sock.Address) error {
	if err := s.Connect(nobody); err != nil {
		return err
	}
	if _, err := s.Send("", nil, nil); err != nil {
		return err
	}
	return s.Await(unix.POLLERR)
}

func unusedUDPPort(all []*udpSocket) uint16 {
	port := uint16(1)
	for slices.ContainsFunc(all, func(u *udpSocket) bool { return u.port() == port }) {
		port++
	}
	return port
}
