package gateway

import (
	"encoding/binary"
	"hash/fnv"
	"net/netip"
	"slices"
	"sync"

	"deltabox/golib/driver"
)

// standIns is reserved for benchmarks, so no public server has such an address.
var standIns = netip.MustParsePrefix("198.18.0.0/15")

// maxNames leaves half of the addresses free, so that one is soon found.
const maxNames = 1 << 16

// Name is a host, and the address that stands for it inside a sandbox.
type Name struct {
	Host    string  `stored:"Host"`
	Address [4]byte `stored:"Address"`
}

// Names is the addresses that a generation has been given. None is ever taken back, since a program may keep it.
type Names struct {
	mu  sync.Mutex // guards the rest
	all []Name
	// hosts and addresses are made at the first use, which spares most restores.
	hosts     map[netip.Addr]string
	addresses map[string]netip.Addr
}

// NewNames goes on from what Save gave.
func NewNames(saved []Name) *Names { return &Names{all: slices.Clip(saved)} }

// Reset does so too, in place of what it has.
func (n *Names) Reset(saved []Name) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.all, n.hosts, n.addresses = slices.Clip(saved), nil, nil
}

// Save gives a list that never changes.
func (n *Names) Save() []Name {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clip(n.all)
}

func (n *Names) index() {
	if n.hosts == nil {
		n.hosts, n.addresses = map[netip.Addr]string{}, map[string]netip.Addr{}
		for _, name := range n.all {
			address := netip.AddrFrom4(name.Address)
			n.hosts[address], n.addresses[name.Host] = name.Host, address
		}
	}
}

// HostAt gives the name that an address stands for.
func (n *Names) HostAt(address netip.Addr) (host string, found bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.index()
	host, found = n.hosts[address]
	return host, found
}

// addressOf starts from a hash, so that a name nearly always has the same address in every sandbox.
func (n *Names) addressOf(host string) (address netip.Addr, room bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.index()
	if address, known := n.addresses[host]; known || len(n.all) >= maxNames {
		return address, known
	}
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(host))
	for place := hash.Sum32(); ; place++ {
		name := Name{Host: host}
		binary.BigEndian.PutUint32(name.Address[:], binary.BigEndian.Uint32(standIns.Addr().AsSlice())+place%(1<<(32-standIns.Bits())))
		address = netip.AddrFrom4(name.Address)
		if _, taken := n.hosts[address]; !taken && address != driver.NameServer.Addr() {
			n.all, n.hosts[address], n.addresses[host] = append(n.all, name), host, address
			return address, true
		}
	}
}
