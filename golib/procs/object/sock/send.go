package sock

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Send makes one sendmsg, to the peer if the address is empty, and gives the number of bytes taken.
func (s Socket) Send(to Address, data, control []byte) (int, error) {
	vector := unix.Iovec{Base: unsafe.SliceData(data), Len: uint64(len(data))}
	header := unix.Msghdr{Iov: &vector, Iovlen: 1, Control: unsafe.SliceData(control), Controllen: uint64(len(control))}
	if to != "" {
		header.Name, header.Namelen = unsafe.StringData(string(to)), uint32(len(to))
	}
	n, _, errno := unix.Syscall(unix.SYS_SENDMSG, uintptr(s), uintptr(unsafe.Pointer(&header)), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
	if errno != 0 {
		return 0, failed("refill a socket", errno)
	}
	return int(n), nil
}

// Deliver puts datagrams in a bound UDP socket's queue. Their senders may be gone, or their ports
// taken, so each is sent from a raw socket of the sandbox's namespace.
func (m *Maker) Deliver(receiver Socket, datagrams []Message) error {
	if len(datagrams) == 0 {
		return nil
	}
	if err := receiver.Enlarge(unix.SO_RCVBUF); err != nil {
		return err
	}
	bound := receiver.Name().Endpoint()
	senders := map[netip.Addr]Socket{}
	defer func() {
		for _, raw := range senders {
			m.Discard(raw)
		}
	}()
	for _, datagram := range datagrams {
		from, to := datagram.From.Endpoint(), datagram.To.Endpoint().Addr()
		if !bound.Addr().IsUnspecified() { // connect narrows a wildcard
			to = bound.Addr()
		} else if to.IsMulticast() { // of a group that the socket has left
			to = from.Addr()
		}
		raw, made := senders[from.Addr()]
		if !made {
			var err error
			if raw, err = m.rawSender(from.Addr()); err != nil {
				return err
			}
			senders[from.Addr()] = raw
		}
		const headerSize = 8
		header := [...]uint16{from.Port(), bound.Port(), uint16(headerSize + len(datagram.Data)), 0}
		packet, _ := binary.Append(nil, binary.BigEndian, header)
		before := receiver.memory()
		if _, err := raw.Send(inetAddress(netip.AddrPortFrom(to, 0)), append(packet, datagram.Data...), datagram.header); err != nil {
			return err
		}
		if err := until(func() bool { return receiver.memory() != before }); err != nil {
			return err
		}
	}
	if receiver.memory()[unix.SK_MEMINFO_DROPS] != 0 {
		return failed("refill a UDP socket", unix.ENOBUFS)
	}
	return nil
}

func (m *Maker) rawSender(ip netip.Addr) (Socket, error) {
	address := inetAddress(netip.AddrPortFrom(ip, 0))
	raw, err := m.New(Type{address.family(), unix.SOCK_RAW, unix.IPPROTO_UDP})
	if err != nil {
		return -1, err
	}
	if ip.Is4() {
		err = raw.SetInt(unix.SOL_SOCKET, unix.SO_BROADCAST, 1)
	} else {
		const checksumOffset = 6 // only IPv4 lets a datagram go without
		err = raw.SetInt(unix.SOL_IPV6, unix.IPV6_CHECKSUM, checksumOffset)
	}
	if err != nil {
		return -1, err
	}
	return raw, raw.Bind(address)
}
