package object

import (
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/procs/object/sock"
	"deltabox/golib/sys/procfs"
)

// The far end of a connection to the outside is not in the checkpoint, and cannot be taken back. So it is recorded as
// one that has been reset, with nothing left to read.

// isOutside is false of a connect that is in progress, which a restore makes again, and of one that has failed.
func (t *tcpSurvey) isOutside(l *liveTCP) bool {
	return l.state != sock.SynSent && l.state != sock.Listening && !l.neverMade() && t.leadsOutside(l)
}

// leadsOutside tells the gateway from a server inside by this: the kernel's own handshakes always agree on timestamps.
func (t *tcpSurvey) leadsOutside(l *liveTCP) bool {
	const timestamps = 1 // TCPI_OPT_TIMESTAMPS
	remote := l.route().remote
	return driver.IsOutside(remote.Addr()) || slices.Contains(t.scope.Shared, remote) && l.tcp.Options&timestamps == 0
}

// closedPort is where a connect is refused, with a network or without. No server can have the proxy's port on all addresses.
func closedPort(like sock.Address) sock.Address {
	const inet4End, inet6End = 8, 24 // an IPv6 socket has IPv4's address at the end of its own
	end := inet4End
	if like[0] == unix.AF_INET6 {
		end = inet6End
	}
	return (like[:end-4] + sock.Address(driver.ProxyAddress.Addr().Prev().AsSlice()) + like[end:]).WithPort(driver.ProxyAddress.Port())
}

func (t *tcpSurvey) recordOutside(l *liveTCP) {
	l.pendingError = true
	if l.dialled && l.route().remote.Addr().Is4() {
		l.remote = closedPort(l.remote)
		t.cut = append(t.cut, &tcpConnection{client: l.tcpSocket, server: l.standIn()})
		return
	}
	standIn := l.standIn()
	standIn.local = standIn.local.Wildcard().WithPort(0) // the proxy has the real address
	t.ended = append(t.ended, &endedConnection{tcpConnection: tcpConnection{client: standIn, server: l.tcpSocket}})
}

// buildCut has the socket dial, so that a connect which is made again fails with the reset, and not with EISCONN.
func (b *socketBuilder) buildCut(c *tcpConnection) error {
	s, standIn, err := b.connectEnds(c)
	if err != nil {
		return err
	}
	b.Abort(standIn)
	return c.client.finishFailed(s)
}

// awaitsOutside reports that a listener has yet to accept a connection from outside, which reading its backlog would end.
func (t *tcpSurvey) awaitsOutside(port uint16) bool {
	const local, remote, state, inode, closing = 1, 2, 3, 9, "04 05 06 09 0B"
	for _, name := range []string{"net/tcp", "net/tcp6"} {
		table, _ := procfs.Read(t.scope.Init.ID, name)
		for line := range strings.Lines(table) {
			if f := strings.Fields(line); len(f) > inode && f[inode] == "0" && !strings.Contains(closing, f[state]) &&
				parseEndpoint(f[local]).Port() == port && driver.IsOutside(parseEndpoint(f[remote]).Addr()) {
				return true
			}
		}
	}
	return false
}

// parseEndpoint reads an address that is printed as words in the machine's order.
func parseEndpoint(text string) netip.AddrPort {
	raw, _ := hex.DecodeString(strings.Replace(text, ":", "", 1))
	if len(raw) < 6 {
		return netip.AddrPort{}
	}
	ip := raw[:len(raw)-2]
	for word := range slices.Chunk(ip, 4) {
		slices.Reverse(word)
	}
	address, _ := netip.AddrFromSlice(ip)
	return netip.AddrPortFrom(address.Unmap(), binary.BigEndian.Uint16(raw[len(ip):]))
}
