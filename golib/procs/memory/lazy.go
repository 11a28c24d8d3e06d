package memory

import (
	"errors"
	"fmt"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ptrace"
	"deltabox/golib/sys/userfault"
	"deltabox/golib/vault/blocks"
)

const (
	// lazyFrom is the least that a region must hold to be left for later.
	lazyFrom = 4 << 20
	// A fault brings in faultPages, and the filling takes sweepPages between looks for faults.
	faultPages, sweepPages = 8, 64
	// eventTimeout is how long a range that has gone may take to be reported. Only shmat never reports one.
	eventTimeout = 2 * time.Second
)

// Lazy is the large regions of an address space, whose pages arrive while the process runs.
type Lazy struct {
	Faults  userfault.FD
	regions []Range
	pages   []page
}

func (r *region) mayBeLazy() bool {
	return !isFileBacked(r.Mapping) && r.Prot == unix.PROT_READ|unix.PROT_WRITE && !r.Has("gd") && total(r.private) >= lazyFrom
}

// HasLazyRegions reports whether FillLazily would leave anything for later.
func (s *StoredSpace) HasLazyRegions() bool {
	return slices.ContainsFunc(s.space.regions, func(r region) bool { return r.mayBeLazy() })
}

// FillLazily is Fill, but only verifies the pages of the large regions. device is userfault.Device, open.
// The reader must last as long as the result does.
func (s *StoredSpace) FillLazily(r *blocks.Reader, blank *ptrace.Task, device int) (*Lazy, error) {
	found, err := s.find(r)
	if err != nil {
		return nil, err
	}
	l := &Lazy{}
	var eager []page
	rest := found.pages
	for _, r := range s.space.regions {
		if r.mayBeLazy() {
			start, end := indexOf(rest, r.Start), indexOf(rest, r.End)
			eager, l.pages, rest = append(eager, rest[:start]...), append(l.pages, rest[start:end]...), rest[end:]
			l.regions = append(l.regions, Range{r.Start, r.End})
		}
	}
	err = s.space.fill(blank, func() error {
		if err := found.verified(func([]page) error { return nil }); err != nil {
			return err
		}
		return writePages(blank.ID, append(eager, rest...))
	})
	if err != nil {
		return nil, err
	}
	l.Faults, err = faultsOf(blank, device)
	return l, err
}

func faultsOf(t *ptrace.Task, device int) (userfault.FD, error) {
	given, err := t.Give([]int{device})
	if err != nil {
		return -1, err
	}
	made, err := t.Do("make a userfaultfd", unix.SYS_IOCTL, given[0], userfault.NewRequest, unix.O_CLOEXEC|unix.O_NONBLOCK)
	if err != nil {
		return -1, err
	}
	fd, err := t.Take(made)
	if err != nil {
		return -1, err
	}
	var b ptrace.Batch
	b.Call("close a descriptor", unix.SYS_CLOSE, given[0])
	b.Call("close a descriptor", unix.SYS_CLOSE, made)
	if err := t.Run(&b); err != nil {
		unix.Close(fd)
		return -1, err
	}
	return userfault.FD(fd), nil
}

// indexOf gives the place of the first page at or above an address.
func indexOf(pages []page, address int) int {
	index, _ := slices.BinarySearchFunc(pages, address, func(p page, address int) int { return p.address - address })
	return index
}

// Register must succeed before anything runs in the memory.
func (l *Lazy) Register() error {
	for _, r := range l.regions {
		if err := l.Faults.Register(r.Start, r.Size()); err != nil {
			return err
		}
	}
	return nil
}

// Serve takes over Faults, and returns once the process and its forks have every page. Closing a descriptor turns
// the pages that are still missing into zeros, so after an error it first calls kill, which must end them all.
func (l *Lazy) Serve(kill func(cause error)) {
	all := []*pager{{faults: l.Faults, pages: l.pages}}
	err := blocks.CatchFaults(func() error {
		for len(all) > 0 {
			p := all[0]
			if err := p.step(func(child *pager) { all = append(all, child) }); err != nil {
				return err
			}
			if all = all[1:]; p.next < len(p.pages) {
				all = append(all, p)
			} else {
				unix.Close(int(p.faults))
			}
		}
		return nil
	})
	if err != nil {
		kill(err)
	}
	for _, p := range all {
		unix.Close(int(p.faults))
	}
}

// pager follows one address space. The kernel refuses to fill a page while an event is unread, so none lands in the wrong place.
type pager struct {
	faults    userfault.FD
	pages     []page // by address; those that are no longer owed have no data
	next      int    // none before it is owed
	lostSince time.Time
}

func (p *pager) step(forked func(*pager)) error {
	for {
		event, ready, err := p.faults.Next()
		if err != nil {
			return err
		}
		if !ready {
			break
		}
		if p.lostSince = (time.Time{}); event.Kind == userfault.Fork {
			forked(&pager{faults: userfault.FD(int32(event.Args[0])), pages: slices.Clone(p.pages[p.next:])})
		} else if err := p.handle(event); err != nil {
			return err
		}
	}
	for p.next < len(p.pages) && p.pages[p.next].data == nil {
		p.next++
	}
	if p.next == len(p.pages) {
		return nil
	}
	return p.send(p.next, sweepPages)
}

func (p *pager) between(start, end int) []page {
	return p.pages[indexOf(p.pages, start):indexOf(p.pages, end)]
}

func settle(pages []page) {
	for i := range pages {
		pages[i].data = nil
	}
}

func (p *pager) handle(event userfault.Event) (err error) {
	switch args := event.Args; event.Kind {
	case userfault.Remove, userfault.Unmap:
		settle(p.between(args[0], args[1]))
	case userfault.Remap:
		moved := p.between(args[0], args[0]+args[2])
		for i := range moved {
			moved[i].address += args[1] - args[0]
		}
		p.pages, p.next = slices.DeleteFunc(p.pages, func(owed page) bool { return owed.data == nil }), 0
		slices.SortFunc(p.pages, func(a, b page) int { return a.address - b.address })
	case userfault.Fault:
		address := args[1] &^ (pageSize - 1)
		if at := indexOf(p.pages, address); at < len(p.pages) && p.pages[at].address == address && p.pages[at].data != nil {
			err = p.send(at, faultPages)
		} else {
			_ = p.faults.Zero(address, pageSize)
		}
		_ = p.faults.Wake(address, pageSize) // if it is still missing, it faults again
	}
	return err
}

// send fills up to count owed pages that lie together, both in the process and in the vault.
func (p *pager) send(at, count int) error {
	run := p.pages[at:min(at+count, len(p.pages))]
	for i := 1; i < len(run); i++ {
		if run[i].address != run[0].address+i*pageSize || uintptr(unsafe.Pointer(run[i].data)) != uintptr(unsafe.Pointer(run[0].data))+uintptr(i*pageSize) {
			run = run[:i]
		}
	}
	copied, err := p.faults.Copy(run[0].address, &run[0].data[0], len(run)*pageSize)
	settle(run[:copied/pageSize])
	switch {
	case copied > 0:
	case errors.Is(err, unix.EEXIST):
		settle(run[:1])
	case errors.Is(err, unix.ESRCH):
		p.pages, p.next = nil, 0
	case errors.Is(err, unix.ENOENT) && len(run) > 1: // mprotect has split the region
		return p.send(at, 1)
	case errors.Is(err, unix.ENOENT) && p.lostSince.IsZero():
		p.lostSince = time.Now()
	case errors.Is(err, unix.ENOENT) && time.Since(p.lostSince) > eventTimeout:
		settle(run)
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.EAGAIN):
		_, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	default:
		return fmt.Errorf("fill the page at %#x: %w", run[0].address, err)
	}
	return nil
}
