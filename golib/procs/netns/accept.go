package netns

import (
	"cmp"
	"fmt"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
)

// Accept is driver.Network's. It uses TCP's repair mode, in which connect sends nothing. A listener would not do:
// it would take the connections of others, and keep the workload's servers off its port.
func (n *Namespace) Accept(h driver.Handshake) (fd int, err error) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	err = n.inside(func() (err error) {
		fd, err = newSocket(unix.SOCK_STREAM, 0, func(fd int) error { return establish(fd, h) })
		return err
	})
	if err != nil {
		return -1, fmt.Errorf("answer a connection to %s: %w", h.Server.Address, err)
	}
	return fd, nil
}

// repairWindow is struct tcp_repair_window.
type repairWindow struct{ lastUpdate, send, largestSend, receive, receiveFrom uint32 }

func establish(fd int, h driver.Handshake) error {
	const receiveQueue, sendQueue = 1, 2
	const largestSettableSegment = 32767
	set := func(option, value int) error { return unix.SetsockoptInt(fd, unix.SOL_TCP, option, value) }
	client, server := h.Client, h.Server
	window := repairWindow{client.Sequence, uint32(client.Window), uint32(client.Window), uint32(server.Window), client.Sequence + 1}
	err := cmp.Or(
		unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_TRANSPARENT, 1),
		set(unix.TCP_MAXSEG, min(int(h.SegmentSize), largestSettableSegment)),
		set(unix.TCP_REPAIR, unix.TCP_REPAIR_ON),
		set(unix.TCP_REPAIR_QUEUE, receiveQueue), set(unix.TCP_QUEUE_SEQ, int(client.Sequence+1)),
		set(unix.TCP_REPAIR_QUEUE, sendQueue), set(unix.TCP_QUEUE_SEQ, int(server.Sequence+1)),
		unix.Bind(fd, socketAddress(server.Address)),
	)
	if err != nil {
		return err // outside repair mode, connect would send a SYN
	}
	return cmp.Or(
		unix.Connect(fd, socketAddress(client.Address)),
		unix.SetsockoptTCPRepairOpt(fd, unix.SOL_TCP, unix.TCP_REPAIR_OPTIONS, []unix.TCPRepairOpt{
			{Code: unix.TCPOPT_MAXSEG, Val: uint32(h.SegmentSize)},
			{Code: unix.TCPOPT_WINDOW, Val: uint32(client.WindowScale) | uint32(server.WindowScale)<<16},
			{Code: unix.TCPOPT_SACK_PERMITTED},
		}),
		unix.SetsockoptString(fd, unix.SOL_TCP, unix.TCP_REPAIR_WINDOW, string(encode(window))),
		set(unix.TCP_REPAIR, unix.TCP_REPAIR_OFF_NO_WP),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
	)
}
