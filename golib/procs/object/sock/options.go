package sock

import (
	"encoding/binary"
	"fmt"

	"golang.org/x/sys/unix"
)

type trait int

const (
	// early options matter to bind or to the handshake.
	early trait = 1 << iota
	// fixed options cannot change once the socket is bound.
	fixed
	// unconnected options read as something else once TCP has connected.
	unconnected
	// buffer options read as twice what was set, and TCP tunes them unless they are locked.
	buffer
)

type option struct {
	level  int   `stored:"level"`
	name   int   `stored:"name"`
	traits trait `stored:"traits"`
}

func options(level int, traits trait, names ...int) (all []option) {
	for _, name := range names {
		all = append(all, option{level, name, traits})
	}
	return all
}

func join(lists ...[]option) (all []option) {
	for _, list := range lists {
		all = append(all, list...)
	}
	return all
}

const (
	soPassRights     = 83
	ipLocalPortRange = 51
)

// The order is that of setting: IP_TOS changes SO_PRIORITY, and a buffer's size locks it.
var (
	socketOptions = join(
		options(unix.SOL_SOCKET, early, unix.SO_REUSEPORT, unix.SO_BINDTOIFINDEX),
		options(unix.SOL_SOCKET, early|buffer, unix.SO_SNDBUF, unix.SO_RCVBUF),
		options(unix.SOL_SOCKET, 0, unix.SO_BUF_LOCK, unix.SO_REUSEADDR, unix.SO_KEEPALIVE, unix.SO_BROADCAST, unix.SO_DONTROUTE,
			unix.SO_OOBINLINE, unix.SO_LINGER, unix.SO_RCVLOWAT, unix.SO_RCVTIMEO, unix.SO_SNDTIMEO, unix.SO_PRIORITY, unix.SO_MARK,
			unix.SO_TIMESTAMP, unix.SO_TIMESTAMPNS, unix.SO_TIMESTAMPING, unix.SO_PEEK_OFF, unix.SO_SELECT_ERR_QUEUE,
			unix.SO_LOCK_FILTER),
	)
	unixOptions = join(
		options(unix.SOL_SOCKET, 0, unix.SO_PASSCRED, unix.SO_PASSSEC, unix.SO_PASSPIDFD, soPassRights),
		socketOptions,
	)
	ipOptions = join(
		options(unix.SOL_IP, early, unix.IP_FREEBIND, unix.IP_TRANSPARENT),
		options(unix.SOL_IP, 0, unix.IP_TOS, unix.IP_TTL, unix.IP_MINTTL, unix.IP_MTU_DISCOVER, unix.IP_RECVERR, unix.IP_PKTINFO,
			unix.IP_RECVTOS, unix.IP_RECVTTL, unix.IP_RECVOPTS, unix.IP_RETOPTS, unix.IP_RECVORIGDSTADDR,
			unix.IP_BIND_ADDRESS_NO_PORT, ipLocalPortRange),
		options(unix.SOL_SOCKET, 0, unix.SO_ZEROCOPY, unix.SO_MAX_PACING_RATE),
		socketOptions,
	)
	ip6Options = join(
		options(unix.SOL_IPV6, early|fixed, unix.IPV6_V6ONLY),
		options(unix.SOL_IPV6, 0, unix.IPV6_TCLASS, unix.IPV6_UNICAST_HOPS, unix.IPV6_MINHOPCOUNT, unix.IPV6_MTU_DISCOVER,
			unix.IPV6_DONTFRAG, unix.IPV6_RECVERR, unix.IPV6_RECVPKTINFO, unix.IPV6_RECVHOPLIMIT, unix.IPV6_RECVTCLASS,
			unix.IPV6_RECVPATHMTU, unix.IPV6_RECVHOPOPTS, unix.IPV6_RECVDSTOPTS, unix.IPV6_RECVRTHDR, unix.IPV6_RECVORIGDSTADDR),
	)
	tcpOptions = join(
		options(unix.SOL_TCP, early|unconnected, unix.TCP_MAXSEG, unix.TCP_WINDOW_CLAMP, unix.TCP_FASTOPEN, unix.TCP_FASTOPEN_CONNECT),
		options(unix.SOL_TCP, 0, unix.TCP_NODELAY, unix.TCP_CORK, unix.TCP_KEEPIDLE, unix.TCP_KEEPINTVL, unix.TCP_KEEPCNT,
			unix.TCP_SYNCNT, unix.TCP_LINGER2, unix.TCP_DEFER_ACCEPT, unix.TCP_USER_TIMEOUT, unix.TCP_NOTSENT_LOWAT,
			unix.TCP_THIN_LINEAR_TIMEOUTS, unix.TCP_CONGESTION, unix.TCP_INQ, unix.TCP_SAVE_SYN),
	)
	udpOptions = join(
		options(unix.SOL_UDP, 0, unix.UDP_CORK, unix.UDP_SEGMENT, unix.UDP_GRO),
		options(unix.SOL_IP, 0, unix.IP_MULTICAST_TTL, unix.IP_MULTICAST_LOOP, unix.IP_MULTICAST_ALL, unix.IP_MULTICAST_IF),
		options(unix.SOL_IPV6, 0, unix.IPV6_MULTICAST_HOPS, unix.IPV6_MULTICAST_LOOP, unix.IPV6_MULTICAST_IF),
		options(unix.SOL_SOCKET, 0, unix.SO_NO_CHECK, unix.SO_RXQ_OVFL),
	)
)

// Type is the arguments of socket(2).
type Type struct {
	Family   int `stored:"Family"`
	Kind     int `stored:"Kind"`
	Protocol int `stored:"Protocol"`
}

// Type tells what sort of socket this is.
func (s Socket) Type() Type {
	return Type{s.Int(unix.SOL_SOCKET, unix.SO_DOMAIN), s.Int(unix.SOL_SOCKET, unix.SO_TYPE), s.Int(unix.SOL_SOCKET, unix.SO_PROTOCOL)}
}

func (t Type) options() []option {
	switch t.Family {
	case unix.AF_UNIX:
		return unixOptions
	case unix.AF_NETLINK:
		return netlinkOptions
	}
	own := udpOptions
	if t.Kind == unix.SOCK_STREAM {
		own = tcpOptions
	}
	if t.Family == unix.AF_INET6 {
		return join(own, ip6Options, ipOptions)
	}
	return join(own, ipOptions)
}

// value is an option's bytes. The longest are a timeval and a congestion control's name.
type value struct {
	bytes [16]byte `stored:"bytes"`
	size  int      `stored:"size"`
}

func (v value) int() int { return int(int32(binary.NativeEndian.Uint32(v.bytes[:]))) }

type setting struct {
	option `stored:"option"`
	value  `stored:"value"`
}

// Options is the recorded value of every option that this kernel has for a socket.
type Options []setting

func (s Socket) read(o option) (v value, err error) {
	v.size, err = s.get(o.level, o.name, v.bytes[:])
	return v, err
}

// Options reads them. connected says that a TCP socket has or has had a peer.
func (s Socket) Options(t Type, connected bool) Options {
	list := t.options()
	all := make(Options, 0, len(list))
	for _, o := range list {
		if connected && o.traits&unconnected != 0 || o.traits&buffer != 0 && t.Protocol == unix.IPPROTO_TCP && !s.locked(o.name) {
			continue
		}
		if v, err := s.read(o); err == nil {
			all = append(all, setting{o, v})
		}
	}
	return all
}

// locked reports whether the program has set SO_SNDBUF or SO_RCVBUF.
func (s Socket) locked(name int) bool {
	lock := unix.SOCK_SNDBUF_LOCK
	if name == unix.SO_RCVBUF {
		lock = unix.SOCK_RCVBUF_LOCK
	}
	return s.Int(unix.SOL_SOCKET, unix.SO_BUF_LOCK)&lock != 0
}

// Int gives a recorded option, or zero.
func (all Options) Int(level, name int) int {
	for _, o := range all {
		if o.level == level && o.name == name {
			return o.int()
		}
	}
	return 0
}

// Prepare sets, on a new socket, the options that must come before bind and connect.
func (all Options) Prepare(s Socket) error {
	return all.set(s, func(t trait) bool { return t&early != 0 })
}

// Apply sets the options of a socket that is otherwise finished.
func (all Options) Apply(s Socket) error {
	return all.set(s, func(t trait) bool { return t&fixed == 0 })
}

// set leaves alone what is right already: many defaults cannot be set, or mean something else once they are.
func (all Options) set(s Socket, wanted func(trait) bool) error {
	for _, o := range all {
		if !wanted(o.traits) {
			continue
		}
		if now, err := s.read(o.option); err == nil && now == o.value {
			continue
		}
		v := o.value
		if o.traits&buffer != 0 {
			binary.NativeEndian.PutUint32(v.bytes[:], uint32(o.int()/2))
		}
		if err := unix.SetsockoptString(int(s), o.level, o.name, string(v.bytes[:v.size])); err != nil {
			return fmt.Errorf("set socket option %d of level %d: %w", o.name, o.level, err)
		}
	}
	return nil
}

// Enlarge makes SO_SNDBUF or SO_RCVBUF as large as a program could, for refilling. Apply undoes it.
func (s Socket) Enlarge(name int) error { return s.SetInt(unix.SOL_SOCKET, name, 1<<30) }
