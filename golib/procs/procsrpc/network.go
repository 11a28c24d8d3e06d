package procsrpc

import (
	"net/netip"

	"deltabox/golib/driver"
	"deltabox/golib/wire"
)

// The calls of driver.Network. A spare takes them too.
const (
	OpenNetwork  wire.Method[OpenNetworkRequest, wire.None] = "network.open" // sends the taps: TCP, then UDP
	CloseNetwork wire.Method[ID, wire.None]                 = "network.close"
	Served       wire.Method[ServedRequest, bool]           = "network.served"
	Accept       wire.Method[AcceptRequest, wire.None]      = "network.accept" // sends the socket
)

// OpenNetworkRequest opens a generation's network.
type OpenNetworkRequest struct {
	Generation ID
	Loopback   []netip.AddrPort
}

// ServedRequest asks whether a server inside has taken a SYN.
type ServedRequest struct {
	Generation     ID
	Client, Server netip.AddrPort
}

// AcceptRequest makes the server's end of a connection.
type AcceptRequest struct {
	Generation ID
	Handshake  driver.Handshake
}
