package driver

import (
	"context"
	"net/netip"
	"os"
)

// Proxy is the channel that is a listening socket, at ProxyAddress inside the generation. Every set of a
// generation's Channels has it. It listens before any process runs.
const Proxy ChannelID = 1

// Checkpoints hold these addresses, so they never change.
var (
	// ProxyAddress has a port above those that the kernel hands out.
	ProxyAddress = netip.MustParseAddrPort("127.255.255.254:61080")
	// OutsideIPv6 is where Generation.Dial comes from when a server has no IPv4 address.
	OutsideIPv6 = netip.MustParseAddr("fd64:656c:7461::1")
	// NameServer is the one in a sandbox's resolv.conf. It is not on loopback, which leaves port 53 to the workload.
	NameServer = netip.MustParseAddrPort("198.19.255.254:53")
)

// IsOutside reports the far end of a connection that survives a checkpoint, and is reset in a restore.
func IsOutside(address netip.Addr) bool {
	return address == ProxyAddress.Addr() || address == OutsideIPv6 || IsRouted(address)
}

// IsRouted reports an address that a generation has a route to only while its network is open.
func IsRouted(address netip.Addr) bool {
	return address.Is4() && !address.IsLoopback() && !address.IsUnspecified() && address.As4()[0] < 224
}

// Network is a generation's way to the engine, for the programs that do not use the proxy.
type Network interface {
	// Open routes packets for the outside to where only the taps see them, and nothing answers. It does the same for TCP
	// to the given endpoints of loopback, where only the workload's servers answer. Call it, and Close, before any process runs.
	Open(ctx context.Context, loopback []netip.AddrPort) (Taps, error)
	// Close reverses Open, and RestoreOptions.Network.
	Close(ctx context.Context) error
	// Served reports whether such a server has taken a SYN.
	Served(ctx context.Context, client, server netip.AddrPort) (bool, error)
	// Accept makes the server's end of a connection, in the state that follows the handshake.
	Accept(ctx context.Context, handshake Handshake) (*os.File, error)
}

// Taps are raw sockets, which the caller closes. They read and write whole IPv4 packets. TCP reads only SYNs.
type Taps struct{ TCP, UDP *os.File }

// Handshake is what the two ends of a TCP connection agree on. Both take selective acknowledgements, and no timestamps.
type Handshake struct {
	Client, Server Opening
	SegmentSize    uint16
}

// Opening is what one end says in its SYN.
type Opening struct {
	Address     netip.AddrPort
	Sequence    uint32
	Window      uint16
	WindowScale uint8
}
