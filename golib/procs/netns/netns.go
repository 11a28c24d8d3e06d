// Package netns is the helper's side of driver.Network. It needs no device but loopback, and no module of the kernel.
//
// The routes to the outside lead to the loopback device, so their packets come straight back in, where raw sockets see
// them. But the kernel lets only a transparent socket send from an address that is not its own. So it sends no reset,
// and a server of the workload's that listens on all addresses cannot answer.
package netns

import (
	"fmt"
	"net"
	"net/netip"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/tcpowner"
	"deltabox/golib/sys/threads"
)

// Namespace is a generation's network namespace. It is safe for concurrent use.
type Namespace struct {
	mu     sync.RWMutex
	init   int // its PID; zero once it may have ended
	routed bool
	shared []netip.AddrPort
	// hasRules says that the rule for local addresses has made way for those of shared.
	hasRules bool
}

// New takes the PID of a process in the namespace. Call Release before that ends.
func New(init int) *Namespace { return &Namespace{init: init} }

// Release makes every later call fail.
func (n *Namespace) Release() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.init = 0
}

// inside uses up a thread, since the helper has no right to return to the host's namespace. The caller holds mu.
func (n *Namespace) inside(work func() error) error {
	if n.init == 0 {
		return fault.New(fault.SandboxClosed, "the sandbox's processes have ended")
	}
	namespace, err := procfs.Open(n.init, "ns/net", unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(namespace)
	return threads.Once(func() error {
		if err := unix.Setns(namespace, unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter a network namespace: %w", err)
		}
		return work()
	})
}

// Route does the part of Open that a netlink socket could notice.
func (n *Namespace) Route() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.inside(func() error { return n.configure(true, nil) })
}

// Open gives the taps for TCP and for UDP.
func (n *Namespace) Open(loopback []netip.AddrPort) (taps []int, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	err = n.inside(func() error {
		if err := n.configure(true, loopback); err != nil {
			return err
		}
		tcp, err := newTap(unix.IPPROTO_TCP, synFilter(n.shared))
		if err != nil {
			return err
		}
		udp, err := newTap(unix.IPPROTO_UDP, outsideFilter())
		if err != nil {
			unix.Close(tcp)
			return err
		}
		taps = []int{tcp, udp}
		return nil
	})
	return taps, err
}

// Close takes the routes away, so that a connect to the outside fails at once.
func (n *Namespace) Close() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.inside(func() error { return n.configure(false, nil) })
}

// Shared lists the endpoints of loopback that lead outside while no server of the workload's has them.
func (n *Namespace) Shared() []netip.AddrPort {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.shared
}

// Served is driver.Network's.
func (n *Namespace) Served(client, server netip.AddrPort) (served bool, err error) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	err = n.inside(func() (err error) {
		served, err = tcpowner.Exists(net.TCPAddrFromAddrPort(server), net.TCPAddrFromAddrPort(client))
		return err
	})
	return served, err
}

func newSocket(kind, protocol int, prepare func(fd int) error) (int, error) {
	fd, err := unix.Socket(unix.AF_INET, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return -1, err
	}
	if err := prepare(fd); err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

func socketAddress(endpoint netip.AddrPort) unix.Sockaddr {
	return &unix.SockaddrInet4{Addr: endpoint.Addr().As4(), Port: int(endpoint.Port())}
}
