package object

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/helper/refusal"
)

func init() { kinds = append(kinds, kind{claims: isPoller, capture: capturePoller}) }

// modeBits are all that is left of an EPOLLONESHOT registration's events once it has fired.
const modeBits = unix.EPOLLONESHOT | unix.EPOLLET | unix.EPOLLWAKEUP | unix.EPOLLEXCLUSIVE

// poller is an epoll set.
type poller struct {
	description   *description
	registrations []registration
}

// registration is one entry. The kernel knows it by its file and by the number that the file had when
// it was added, whatever has become of that number since.
type registration struct {
	target *description
	number int
	events uint32
	data   uint64

	// through is a process that has the set at this descriptor, and the target still at its number.
	through *place
	// reported says that an edge-triggered entry has no edge to report, and seen is how ready its file was.
	reported bool
	seen     int16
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
	holders := c.set.placesOf(d.record)
	earlier := map[int]int{} // entries so far, by number
	var targets []*descriptor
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
		target, err := c.pollTarget(d, g.number, earlier[g.number], hexadecimal(8))
		if err != nil {
			return err
		}
		earlier[g.number]++
		g.target = target.record
		if i := slices.IndexFunc(holders, func(at place) bool { return c.set.processes[at.process].at(g.number) == g.target }); i >= 0 {
			g.through = &holders[i]
		} else if g.target.onMount() {
			c.set.needsClone = true
		}
		p.registrations, targets = append(p.registrations, g), append(targets, target)
	}
	p.noteReported(d, targets)
	return nil
}

// pollTarget finds the description behind an entry, given how many earlier entries have its number.
func (c *capturer) pollTarget(set *descriptor, number, earlier int, inode uint64) (*descriptor, error) {
	type key struct{}
	byInode, _ := once(c.shared, key{}, func() (map[uint64][]*descriptor, error) {
		index := map[uint64][]*descriptor{}
		for _, d := range c.described {
			number := cmp.Or(d.info.Number("ino", 10), d.stat.Ino)
			index[number] = append(index[number], d)
		}
		return index, nil
	})
	candidates := byInode[inode]
	// kcmp walks the whole set at each call, and a socket has only the one description.
	if len(candidates) == 1 && candidates[0].is(unix.S_IFSOCK) && !candidates[0].pathOnly() {
		return candidates[0], nil
	}
	const compareWithEntry = 7 // KCMP_EPOLL_TFD
	entry := [3]uint32{uint32(set.local), uint32(number), uint32(earlier)}
	for _, likely := range []bool{true, false} {
		for _, d := range candidates {
			if likely != (d.record.holder != nil && d.record.holder.fd == number) {
				continue
			}
			order, _, errno := unix.Syscall6(unix.SYS_KCMP, uintptr(self), uintptr(self), compareWithEntry,
				uintptr(d.local), uintptr(unsafe.Pointer(&entry)), 0)
			if errno == 0 && order == 0 {
				return d, nil
			}
		}
	}
	return nil, refusal.Passing(set.refuse(fmt.Sprintf("which watches a file, once descriptor %d, that no process has open", number)))
}

// noteReported tells old edges from new ones. The kernel shows only whether the whole set has anything to report.
func (p *poller) noteReported(set *descriptor, targets []*descriptor) {
	isEdge := func(g registration) bool { return g.events&(unix.EPOLLET|unix.EPOLLEXCLUSIVE) == unix.EPOLLET }
	// Polled from here, a signalfd would answer for the helper, and the set would forget that it is ready.
	mayHoldSignals := func(d *descriptor) bool { return isSignalReader(d) || isPoller(d) }
	if !slices.ContainsFunc(p.registrations, isEdge) || slices.ContainsFunc(targets, mayHoldSignals) {
		return
	}
	// In this order, whatever arrives meanwhile counts as new.
	for i, target := range targets {
		if isEdge(p.registrations[i]) {
			p.registrations[i].seen = readiness(target.local)
		}
	}
	if readiness(set.local) != 0 {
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

// placesOf gives one descriptor in each process that holds a description.
func (s *Set) placesOf(d *description) (places []place) {
	for process, held := range s.processes {
		if i := slices.IndexFunc(held.slots, func(s slot) bool { return s.description == d }); i >= 0 {
			places = append(places, place{process, held.slots[i].fd})
		}
	}
	return places
}

// at gives the description at a descriptor, or nil.
func (h *holdings) at(fd int) *description {
	if i, found := slices.BinarySearchFunc(h.slots, fd, func(s slot, fd int) int { return s.fd - fd }); found {
		return h.slots[i].description
	}
	return nil
}
