package driver

import "net/netip"

// Proxy is the channel that is a listening socket, at ProxyAddress inside the generation. Every set of a
// generation's Channels has it. It listens before any process runs.
const Proxy ChannelID = 1

// A connection is to the outside if its far end has one of these addresses. It survives a checkpoint, and is reset in a restore.
var (
	// ProxyAddress has a port above those that the kernel hands out.
	ProxyAddress = netip.MustParseAddrPort("127.255.255.254:61080")
	// OutsideIPv6 is where Generation.Dial comes from when a server has no IPv4 address.
	OutsideIPv6 = netip.MustParseAddr("fd64:656c:7461::1")
)

// IsOutside reports such an address.
func IsOutside(address netip.Addr) bool {
	return address == ProxyAddress.Addr() || address == OutsideIPv6
}
