package object

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

func init() { kinds = append(kinds, kind{claims: isPoller, capture: capturePoller}) }

// modeBits are all that is left of an EPOLLONESHOT registration's events once it has fired.
const modeBits = unix.EPOLLONESHOT | unix.EPOLLET | unix.EPOLLWAKEUP | unix.EPOLLEXCLUSIVE

// poller is an epoll set.
type poller struct {
	description   *description   `stored:"description"`
	registrations []registration `stored:"registrations"`
}

// registration is one entry. The kernel knows it by its file and by the number that the file had when
// it was added, whatever has become of that number since.
type registration struct {
	target *description `stored:"target"`
	number int          `stored:"number"`
	events uint32       `stored:"events"`
	data   uint64       `stored:"data"`

	// through is a process that has the set at this descriptor, and the target still at its number.
	through *place `stored:"through"`
	// reported says that an edge-triggered entry has no edge to report, and seen is how ready its file was.
	reported bool  `stored:"reported"`
	seen     int16 `stored:"seen"`
}

func (g *registration) disarmed() bool { return g.events&^modeBits == 0 }

func isPoller(d *descriptor) bool { return d.isAnonymous("[eventpoll]") }

func capturePoller(c *capturer, d *descriptor) (object, error) {
	p := &poller{description: d.record}
	c.lastly = append(c.lastly, func() error { return p.record(c, d) })
	c.keep(pollerEntries{p})
	return p, nil
}

func (p *poller) record(c *capturer, d *descriptor) error {
	var inodes []uint64
	for _, line := range d.info.All("tfd") {
		// 5 events: 19 data: 5 pos:0 ino:61af sdev:7
		words := strings.Fields(strings.ReplaceAll(line, ":", " "))
		if len(words) < 9 {
			return d.refuse("with an entry of an unknown form")
		}
		hexadecimal := func(i int) uint64 {
			value, _ := strconv.ParseUint(words[i], 16, 64)
			return value
		}
		g := registration{events: uint32(hexadecimal(2)), data: hexadecimal(4)}
		g.number, _ = strconv.Atoi(words[0])
		p.registrations, inodes = append(p.registrations, g), append(inodes, hexadecimal(8))
	}
	holders := c.placesOf(d.record)
	if err := p.findTargets(c, d, holders, inodes); err != nil {
		return err
	}
	for i := range p.registrations {
		g := &p.registrations[i]
		if i := slices.IndexFunc(holders, func(at place) bool { return c.set.processes[at.process].at(g.number) == g.target }); i >= 0 {
			g.through = &holders[i]
		}
	}
	p.noteReported(c, d)
	return nil
}

// noteReported tells old edges from new ones. The kernel shows only whether the whole set has anything to report.
func (p *poller) noteReported(c *capturer, set *descriptor) {
	isEdge := func(g registration) bool { return g.events&(unix.EPOLLET|unix.EPOLLEXCLUSIVE) == unix.EPOLLET }
	// Polled from here, a signalfd would answer for the helper, and the set would forget that it is ready.
	mayHoldSignals := func(g registration) bool { d := c.descriptorOf(g.target); return isSignalReader(d) || isPoller(d) }
	if !slices.ContainsFunc(p.registrations, isEdge) || slices.ContainsFunc(p.registrations, mayHoldSignals) {
		return
	}
	// In this order, whatever arrives meanwhile counts as new.
	for i, g := range p.registrations {
		if isEdge(g) {
			_ = c.trim()
			p.registrations[i].seen = readiness(c.descriptorOf(g.target).local())
		}
	}
	if readiness(set.local()) != 0 {
		return
	}
	for i, g := range p.registrations {
		p.registrations[i].reported = isEdge(g) && g.events&unix.EPOLLONESHOT == 0 && g.seen != 0
	}
}

// readiness polls a descriptor without waiting.
func readiness(fd int) int16 {
	poll := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN | unix.POLLOUT | unix.POLLPRI | unix.POLLRDHUP}}
	for {
		if _, err := unix.Poll(poll, 0); !errors.Is(err, unix.EINTR) {
			return poll[0].Revents
		}
	}
}

// placesOf gives one descriptor in each process that holds an epoll set.
func (c *capturer) placesOf(set *description) []place {
	type key struct{}
	all, _ := once(c.shared, key{}, func() (map[*description][]place, error) {
		all := map[*description][]place{}
		for process, held := range c.set.processes {
			for _, s := range held.slots {
				_, isSet := s.object.(*poller)
				if known := all[s.description]; isSet && (known == nil || known[len(known)-1].process != process) {
					all[s.description] = append(known, place{process, s.fd})
				}
			}
		}
		return all, nil
	})
	return all[set]
}

// at gives the description at a descriptor, or nil.
func (h *processObjects) at(fd int) *description {
	if i, found := slices.BinarySearchFunc(h.slots, fd, func(s slot, fd int) int { return s.fd - fd }); found {
		return h.slots[i].description
	}
	return nil
}
