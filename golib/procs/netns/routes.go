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

// setRouted runs inside the namespace.
func (n *Namespace) setRouted(routed bool) error {
	if n.routed == routed {
		return nil
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("make a netlink socket: %w", err)
	}
	defer unix.Close(fd)
	link := netlink{fd, routed}
	err = link.setAddress(unix.AF_INET, secondIPv4)
	_ = link.setAddress(unix.AF_INET6, secondIPv6) // the kernel may have no IPv6
	for _, prefix := range outside {
		err = errors.Join(err, link.setRoute(prefix))
	}
	if err != nil {
		return fmt.Errorf("set a sandbox's routes: %w", err)
	}
	n.routed = routed
	return nil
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

// attribute takes a value that needs no padding.
func attribute(kind uint16, value []byte) []byte {
	return append(encode(unix.RtAttr{Len: uint16(unix.SizeofRtAttr + len(value)), Type: kind}), value...)
}

func encode(value any) []byte {
	data, _ := binary.Append(nil, binary.NativeEndian, value) // it fails only for types of no fixed size
	return data
}
