package netns

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

const loopbackDevice = 1

var (
	// outside is driver.IsRouted. A route for multicast would let programs join groups, which no checkpoint keeps.
	outside = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/1"), netip.MustParsePrefix("128.0.0.0/2"), netip.MustParsePrefix("192.0.0.0/3")}
	// source is what a program finds when it asks the routes for its own address. Every generation has it.
	source = netip.MustParseAddr("127.0.0.1")
	// With AI_ADDRCONFIG, glibc gives addresses of a family only if the machine has one besides 127.0.0.1 and ::1.
	// There is one for IPv6 too, or clients would no longer find a server that "localhost" has put on ::1.
	secondIPv4, secondIPv6 = netip.MustParsePrefix("127.0.0.2/8"), netip.MustParsePrefix("fe80::1/128")
)

// configure runs inside the namespace.
func (n *Namespace) configure(routed bool, shared []netip.AddrPort) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("make a netlink socket: %w", err)
	}
	defer unix.Close(fd)
	if err := errors.Join(n.setRouted(netlink{fd, routed}), n.share(fd, shared)); err != nil {
		return fmt.Errorf("set a sandbox's routes: %w", err)
	}
	return nil
}

func (n *Namespace) setRouted(link netlink) error {
	if n.routed == link.adding {
		return nil
	}
	n.routed = link.adding
	err := link.setAddress(unix.AF_INET, secondIPv4)
	_ = link.setAddress(unix.AF_INET6, secondIPv6) // the kernel may have no IPv6
	for _, prefix := range outside {
		err = errors.Join(err, link.setRoute(prefix))
	}
	return err
}

// share sends TCP for some endpoints of loopback by the routes to the outside, of which one covers loopback too.
// A server of the workload's can still answer there, but if there is none the kernel sends no reset.
func (n *Namespace) share(fd int, endpoints []netip.AddrPort) (err error) {
	add, remove := netlink{fd, true}, netlink{fd, false}
	if len(endpoints) > 0 && !n.hasRules {
		if err := add.setRule(1, unix.RT_TABLE_LOCAL); errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EAFNOSUPPORT) {
			return nil // without CONFIG_IP_MULTIPLE_TABLES, only the proxy leads to the host's loopback
		} else if err != nil {
			return err
		}
		n.hasRules, err = true, remove.setRule(0, unix.RT_TABLE_LOCAL)
	}
	for _, endpoint := range n.shared {
		err = errors.Join(err, remove.setShared(endpoint))
	}
	for _, endpoint := range endpoints {
		err = errors.Join(err, add.setShared(endpoint))
	}
	n.shared = endpoints
	return err
}

// netlink adds things, or deletes them.
type netlink struct {
	fd     int
	adding bool
}

func (l netlink) setAddress(family uint8, address netip.Prefix) error {
	header := unix.IfAddrmsg{Family: family, Prefixlen: uint8(address.Bits()), Flags: unix.IFA_F_NODAD, Scope: unix.RT_SCOPE_HOST, Index: loopbackDevice}
	return l.request(unix.RTM_NEWADDR, unix.RTM_DELADDR, encode(header), attribute(unix.IFA_LOCAL, address.Addr().AsSlice()))
}

func (l netlink) setRoute(to netip.Prefix) error {
	header := unix.RtMsg{
		Family: unix.AF_INET, Dst_len: uint8(to.Bits()), Table: unix.RT_TABLE_MAIN,
		Protocol: unix.RTPROT_BOOT, Scope: unix.RT_SCOPE_LINK, Type: unix.RTN_UNICAST,
	}
	return l.request(unix.RTM_NEWROUTE, unix.RTM_DELROUTE, encode(header), attribute(unix.RTA_DST, to.Addr().AsSlice()),
		attribute(unix.RTA_OIF, encode(uint32(loopbackDevice))), attribute(unix.RTA_PREFSRC, source.AsSlice()))
}

// setRule takes struct rtmsg for struct fib_rule_hdr, which has the same layout.
func (l netlink) setRule(priority uint32, table uint8, selectors ...[]byte) error {
	header := unix.RtMsg{Family: unix.AF_INET, Table: table, Type: unix.FR_ACT_TO_TBL}
	if len(selectors) > 0 {
		header.Dst_len = 32
	}
	return l.request(unix.RTM_NEWRULE, unix.RTM_DELRULE, encode(header), attribute(unix.FRA_PRIORITY, encode(priority)), slices.Concat(selectors...))
}

func (l netlink) setShared(to netip.AddrPort) error {
	return l.setRule(0, unix.RT_TABLE_MAIN, attribute(unix.FRA_DST, to.Addr().AsSlice()),
		attribute(unix.FRA_IP_PROTO, []byte{unix.IPPROTO_TCP}), attribute(unix.FRA_DPORT_RANGE, encode([2]uint16{to.Port(), to.Port()})))
}

func (l netlink) request(add, remove uint16, parts ...[]byte) error {
	body := slices.Concat(parts...)
	header := unix.NlMsghdr{Len: uint32(unix.SizeofNlMsghdr + len(body)), Type: remove, Flags: unix.NLM_F_REQUEST | unix.NLM_F_ACK}
	if l.adding {
		header.Type, header.Flags = add, header.Flags|unix.NLM_F_CREATE|unix.NLM_F_REPLACE
	}
	if _, err := unix.Write(l.fd, append(encode(header), body...)); err != nil {
		return err
	}
	var reply [unix.SizeofNlMsghdr + unix.SizeofNlMsgerr]byte
	if _, err := unix.Read(l.fd, reply[:]); err != nil {
		return err
	}
	if code := int32(binary.NativeEndian.Uint32(reply[unix.SizeofNlMsghdr:])); code != 0 {
		return unix.Errno(-code)
	}
	return nil
}

func attribute(kind uint16, value []byte) []byte {
	padding := make([]byte, -len(value)&(unix.RTA_ALIGNTO-1))
	return slices.Concat(encode(unix.RtAttr{Len: uint16(unix.SizeofRtAttr + len(value)), Type: kind}), value, padding)
}

func encode(value any) []byte {
	data, _ := binary.Append(nil, binary.NativeEndian, value) // it fails only for types of no fixed size
	return data
}
