package memory

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
)

// ErrTooMuch says that more pages differ from the template's than there was room for.
var ErrTooMuch = errors.New("too many pages have changed")

// Basis is what the pages of a process are compared with. The zero value is nothing.
type Basis struct {
	// Template is a descriptor of the memory of the template that has the space's slots.
	Template int
	// Last supplies the copies of pages that have not changed. It may be nil.
	Last *Space
	// Room is how many more bytes may be kept, unless it is nil. Processes may share it.
	Room *atomic.Int64
}

// Keep reads the pages of the scanned process that are neither carried over nor in their slots. basis may be nil.
func (s *Space) Keep(pid int, basis *Basis) error {
	if basis == nil {
		basis = &Basis{}
	}
	memory, err := procfs.Open(pid, "mem", unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(memory)
	if !basis.take(len(s.pages)) {
		return ErrTooMuch
	}
	var added []page
	for i := range s.regions {
		pages, err := s.regions[i].keep(reading{pid, memory}, basis)
		if err != nil {
			return err
		}
		added = append(added, pages...)
	}
	s.pages = sorted(append(s.pages, added...))
	s.chargeAfter(basis.Last)
	return nil
}

func sorted(pages []page) []page {
	slices.SortFunc(pages, func(a, b page) int { return a.address - b.address })
	return pages
}

func (b *Basis) take(pages int) bool { return b.Room == nil || b.Room.Add(-int64(pages)*pageSize) >= 0 }

// keep gives copies of the region's pages that are neither carried over nor in its slot.
func (r *region) keep(from reading, basis *Basis) (kept []page, err error) {
	unread := without(r.private, r.carried)
	if len(unread) == 0 {
		return nil, nil
	}
	var olds []page
	if basis.Last != nil {
		olds = pagesIn(basis.Last.pages, r.span())
	}
	var mu sync.Mutex
	err = inStretches(unread, func(runs []Range) error {
		return r.readDiffering(from, basis.Template, runs, olds, func(pages []page) error {
			if !basis.take(len(pages)) {
				return ErrTooMuch
			}
			for i, p := range pages {
				if old := pagesIn(olds, p.span()); len(old) > 0 && *old[0].data == *p.data {
					pages[i].data = old[0].data
				} else {
					pages[i].data = (*[pageSize]byte)(slices.Clone(p.data[:]))
				}
			}
			mu.Lock()
			defer mu.Unlock()
			kept = append(kept, pages...)
			return nil
		})
	})
	return kept, err
}

// readDiffering passes on those pages of runs that the region's slot would not give, whose data is then reused.
// It does not look whether the slot would give those that differed before.
func (r *region) readDiffering(from reading, template int, runs []Range, before []page, each func([]page) error) error {
	other, _ := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(other)
	var pages []page
	return from.read(r, runs, func(start int, data []byte) error {
		var loaded Range
		pages = pages[:0]
		for address := start; address < start+len(data); address += pageSize {
			p := page{address, (*[pageSize]byte)(data[address-start:])}
			switch {
			case r.slot == nil || !meets(r.slot.private, p.span()):
				if r.isImplied(p.data) {
					continue
				}
			case !r.slot.isVolatile() && len(pagesIn(before, p.span())) == 0:
				if address >= loaded.End {
					loaded = Range{address, min(start+len(data), above(r.slot.private, address)[0].End)}
					if n, err := unix.Pread(template, other[:loaded.Size()], int64(address+r.slot.shift)); n != loaded.Size() {
						return errRead(address, err)
					}
				}
				if *p.data == *(*[pageSize]byte)(other[address-loaded.Start:]) {
					continue
				}
			}
			pages = append(pages, p)
		}
		return each(pages)
	})
}

// KeptBytes is the size of the pages that wait in the helper.
func (s *Space) KeptBytes() int64 { return int64(len(s.pages)) * pageSize }

// IsSameAs reports that nothing has changed since last but pages that have a part of ignored, which is sorted.
func (s *Space) IsSameAs(last *Space, ignored []Range) bool {
	notable := func(pages []page) []page {
		return slices.DeleteFunc(slices.Clone(pages), func(p page) bool { return meets(ignored, p.span()) })
	}
	return last != nil && slices.Equal(notable(s.pages), notable(last.pages)) && slices.EqualFunc(s.regions, last.regions, func(a, b region) bool {
		return a.span() == b.span() && a.Prot == b.Prot && a.file == b.file && a.slot == b.slot && slices.Equal(a.private, b.private)
	})
}

// charge says who pays for the pages that a space shares with the one before it.
type charge struct {
	held   *atomic.Bool
	before *atomic.Bool // the held of that one
	shared int64
}

func (s *Space) chargeAfter(last *Space) {
	s.charge = &charge{held: &atomic.Bool{}}
	s.charge.held.Store(true)
	if last == nil || last.charge == nil {
		return
	}
	s.charge.before = last.charge.held
	for _, p := range s.pages {
		if slices.Contains(pagesIn(last.pages, p.span()), p) {
			s.charge.shared += pageSize
		}
	}
}

// OwnBytes is KeptBytes, less what the space before it is charged for.
func (s *Space) OwnBytes() int64 {
	if c := s.charge; c != nil && c.before != nil && c.before.Load() {
		return s.KeptBytes() - c.shared
	}
	return s.KeptBytes()
}

// Release leaves its pages to the spaces that share them. It accepts nil.
func (s *Space) Release() {
	if s != nil && s.charge != nil {
		s.charge.held.Store(false)
	}
}
