package gateway

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
)

const ipHeaderSize, tcpHeaderSize, udpHeaderSize = 20, 20, 8

var bigEndian = binary.BigEndian

// packet is one of TCP or UDP over IPv4, which the sandbox's kernel has made.
type packet struct {
	from, to netip.AddrPort
	// body starts with the header of TCP or UDP.
	header, body []byte
}

func parsePacket(data []byte) (p packet, whole bool) {
	if len(data) < ipHeaderSize {
		return p, false
	}
	size := int(data[0]&0xf) * 4
	if len(data) < size+udpHeaderSize {
		return p, false
	}
	p.header, p.body = data[:size], data[size:]
	p.from = netip.AddrPortFrom(netip.AddrFrom4([4]byte(data[12:])), bigEndian.Uint16(p.body))
	p.to = netip.AddrPortFrom(netip.AddrFrom4([4]byte(data[16:])), bigEndian.Uint16(p.body[2:]))
	return p, true
}

// handshake reads a SYN, and chooses the server's side. A new network namespace always offers window scaling and
// selective acknowledgements, and the workload cannot change that.
func (p packet) handshake(sequence uint32) (h driver.Handshake, whole bool) {
	const window, windowScale = 65535, 7
	if len(p.body) < tcpHeaderSize {
		return h, false
	}
	h.Client = driver.Opening{Address: p.from, Sequence: bigEndian.Uint32(p.body[4:]), Window: bigEndian.Uint16(p.body[14:])}
	h.Server = driver.Opening{Address: p.to, Sequence: sequence, Window: window, WindowScale: windowScale}
	options := p.body[tcpHeaderSize:min(max(int(p.body[12]>>4)*4, tcpHeaderSize), len(p.body))]
	for len(options) > 1 {
		kind, size := options[0], int(options[1])
		switch {
		case kind <= unix.TCPOPT_NOP:
			size = 1
		case size < 2 || size > len(options):
			return h, false
		case kind == unix.TCPOPT_MAXSEG && size == 4:
			h.SegmentSize = bigEndian.Uint16(options[2:])
		case kind == unix.TCPOPT_WINDOW && size == 3:
			h.Client.WindowScale = options[2]
		}
		options = options[size:]
	}
	return h, h.SegmentSize > 0
}

// reply leaves the length and the checksum of the IP header to the kernel.
func (p packet) reply(protocol byte, body []byte) []byte {
	const versionAndSize, timeToLive = 0x45, 64
	header := [12]byte{0: versionAndSize, 8: timeToLive, 9: protocol}
	return slices.Concat(header[:], p.to.Addr().AsSlice(), p.from.Addr().AsSlice(), body)
}

func (p packet) replyTCP(h driver.Handshake, flags byte, options ...byte) []byte {
	const checksumOffset = 16
	segment, _ := binary.Append(nil, bigEndian, struct {
		from, to               uint16
		sequence, acknowledged uint32
		size, flags            byte
		window, _, _           uint16
	}{
		from: p.to.Port(), to: p.from.Port(), sequence: h.Server.Sequence, acknowledged: h.Client.Sequence + 1,
		size: byte(tcpHeaderSize+len(options)) / 4 << 4, flags: flags, window: h.Server.Window,
	})
	segment = append(segment, options...)
	pseudoHeader := slices.Concat(p.to.Addr().AsSlice(), p.from.Addr().AsSlice(), []byte{0, unix.IPPROTO_TCP, 0, byte(len(segment))})
	bigEndian.PutUint16(segment[checksumOffset:], checksum(append(pseudoHeader, segment...)))
	return p.reply(unix.IPPROTO_TCP, segment)
}

const synFlag, resetFlag, ackFlag = 0x02, 0x04, 0x10

func (p packet) acceptance(h driver.Handshake) []byte {
	return p.replyTCP(h, synFlag|ackFlag,
		unix.TCPOPT_MAXSEG, 4, byte(h.SegmentSize>>8), byte(h.SegmentSize),
		unix.TCPOPT_NOP, unix.TCPOPT_WINDOW, 3, h.Server.WindowScale,
		unix.TCPOPT_NOP, unix.TCPOPT_NOP, unix.TCPOPT_SACK_PERMITTED, 2)
}

func (p packet) reset(h driver.Handshake) []byte { return p.replyTCP(h, resetFlag|ackFlag) }

// replyUDP has no checksum, which IPv4 allows.
func (p packet) replyUDP(data []byte) []byte {
	header, _ := binary.Append(nil, bigEndian, [...]uint16{p.to.Port(), p.from.Port(), uint16(udpHeaderSize + len(data)), 0})
	return p.reply(unix.IPPROTO_UDP, append(header, data...))
}

// The codes of ICMP that give EHOSTUNREACH and ECONNREFUSED.
const hostUnreachable, portUnreachable = 1, 3

func (p packet) unreachable(code byte) []byte {
	const destinationUnreachable, quoted = 3, 8
	message := slices.Concat([]byte{destinationUnreachable, code, 7: 0}, p.header, p.body[:quoted])
	bigEndian.PutUint16(message[2:], checksum(message))
	return p.reply(unix.IPPROTO_ICMP, message)
}

// checksum takes an even number of bytes.
func checksum(data []byte) uint16 {
	var sum uint32
	for word := range slices.Chunk(data, 2) {
		sum += uint32(bigEndian.Uint16(word))
		sum = sum&0xffff + sum>>16
	}
	return ^uint16(sum)
}

// send may lose a packet, as any network may: the sandbox then asks again.
func send(tap *os.File, data []byte) {
	if raw, err := tap.SyscallConn(); err == nil {
		_ = raw.Write(func(fd uintptr) bool {
			return !errors.Is(unix.Sendto(int(fd), data, 0, &unix.SockaddrInet4{Addr: [4]byte(data[16:])}), unix.EAGAIN)
		})
	}
}
