package memory

import (
	"slices"
	"sort"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
)

// Image says what a template holds. Memory passes only from parent to child, so one template holds that of all the
// processes in a subtree. Each of them forks it, drops the others' slots, and moves its own into place.
type Image struct {
	// families has the slots that came from each family of processes.
	families map[int][]*slot
	vdso     []procfs.Mapping
	// These are of the process that the template is a fork of, if any.
	program *file
	bounds  bounds
}

// slot is one mapping of a template. Its region has the addresses of the process that it came from.
type slot struct {
	region
	shift int // from there to where the template has it
	// volatile says that the kernel may yet drop pages that were given MADV_FREE. They are right only while nobody writes them.
	volatile *atomic.Bool
}

func (s *slot) isVolatile() bool { return s.volatile != nil && s.volatile.Load() }

func (s *slot) place() Range { return s.span().shifted(s.shift) }

// ImageOf describes a fork of a scanned process, and leaves all of the space's pages to it.
func ImageOf(s *Space) *Image {
	im := &Image{families: map[int][]*slot{}, vdso: s.vdso, program: s.program, bounds: s.bounds}
	s.pages = nil
	for i := range s.regions {
		r := &s.regions[i]
		if r.slot, r.carried = nil, nil; r.isOrphaned() {
			continue
		}
		whole := &slot{region: r.bare()}
		if r.file == nil && r.Clean > 0 {
			whole.volatile = &atomic.Bool{}
			whole.volatile.Store(true)
		}
		im.add(s, r, whole)
	}
	return im
}

// Examine clears of doubt the volatile slots that have no clean page in the template. It accepts nil.
func (im *Image) Examine(template int) error {
	if im == nil || !slices.ContainsFunc(slices.Collect(im.slots), (*slot).isVolatile) {
		return nil
	}
	smaps, err := procfs.ReadSmaps(template)
	if len(smaps) == 0 { // it has been killed
		return err
	}
	clean := spansOf(slices.DeleteFunc(smaps, func(m procfs.Mapping) bool { return m.Clean == 0 }))
	for s := range im.slots {
		if s.isVolatile() && !meets(clean, s.place()) {
			s.volatile.Store(false)
		}
	}
	return nil
}

func (r *region) bare() region { return region{Mapping: r.Mapping, file: r.file, private: r.private} }

// add takes a slot that has all of a region's pages.
func (im *Image) add(s *Space, r *region, whole *slot) {
	im.families[s.family()] = append(im.families[s.family()], whole)
	r.slot, r.carried = whole, r.private
}

func (im *Image) slots(yield func(*slot) bool) {
	for _, family := range im.families {
		for _, s := range family {
			if !yield(s) {
				return
			}
		}
	}
}

// Bytes is the size of its pages.
func (im *Image) Bytes() (size int64) {
	for s := range im.slots {
		size += int64(total(s.private))
	}
	return size
}

// Inherit gives each region of a scanned space the slot that it goes on from, and carries over from last the pages that
// have not been written. Either may be nil.
func (s *Space) Inherit(im *Image, last *Space) {
	s.pages = nil
	match := s.matcher(im)
	for i := range s.regions {
		r := &s.regions[i]
		olds := last.overlapping(r.span())
		r.slot, r.carried = match(r, olds), nil
		for j := range olds {
			if olds[j].slot == r.slot {
				r.carried = append(r.carried, within([]Range{olds[j].span()}, r.unwritten)...)
			}
		}
		if len(r.carried) > 0 {
			for _, p := range pagesIn(last.pages, r.span()) {
				if meets(r.carried, p.span()) {
					s.pages = append(s.pages, p)
				}
			}
		}
	}
}

func (p page) span() Range { return Range{p.address, p.address + pageSize} }

// matcher gives a function that finds a region's slot: the one that its process had there, or else one of its family's.
func (s *Space) matcher(im *Image) func(r *region, olds []region) *slot {
	var family []*slot
	if im != nil {
		family = im.families[s.family()]
	}
	spans, reach, end := s.spans(), make([]int, len(family)), 0
	for i, sorted := range family {
		end = max(end, sorted.End)
		reach[i] = end
	}
	return func(r *region, olds []region) (found *slot) {
		// The slots of one family overlap where its processes differ.
		for _, candidate := range family[sort.SearchInts(reach, r.Start+1):] {
			if candidate.Start > r.Start {
				break
			}
			if candidate.End <= r.Start || !r.continues(candidate) || candidate.shift != 0 && meets(spans, candidate.place()) || s.isBlockedBy(im, candidate) {
				continue
			}
			if len(olds) > 0 && olds[0].slot == candidate {
				return candidate
			}
			if found == nil || found.isVolatile() {
				found = candidate
			}
		}
		return found
	}
}

// isBlockedBy is true of a mapping that would keep a process from having its own program.
func (s *Space) isBlockedBy(im *Image, mapped *slot) bool {
	return im.program != nil && im.program != s.program && mapped.file != nil && mapped.file.path == im.program.path
}

func (im *Image) sort() {
	for _, family := range im.families {
		slices.SortStableFunc(family, func(a, b *slot) int { return a.Start - b.Start })
	}
}

// continues reports that a slot, which has the region's start, can be cut or grown into it. Growth at the front
// would leave two mappings, which mremap does not take for one.
func (r *region) continues(old *slot) bool {
	if r.file != old.file || r.isOrphaned() || r.file != nil && r.Offset-r.Start != old.Offset-old.Start || r.name() != old.name() {
		return false
	}
	// A slot that has been writable is charged for as it grows, and a reservation can be larger than all memory.
	if r.End > old.End && r.Prot&unix.PROT_WRITE == 0 {
		return false
	}
	if r.Flags == old.Flags {
		return true
	}
	for _, hint := range hints {
		if r.Has(hint.flag) != old.Has(hint.flag) {
			return false
		}
	}
	return !slices.ContainsFunc([]string{"dp", "gd", "nr"}, func(flag string) bool { return r.Has(flag) != old.Has(flag) })
}

// piece is the part of its slot that a region takes.
func (r *region) piece() Range { return Range{r.Start, min(r.End, r.slot.End)} }

// dropped is the pages of that part which the process no longer has.
func (r *region) dropped() []Range {
	return without(within([]Range{r.piece()}, r.slot.private), r.private)
}

// Pending is the most that Keep could leave in the helper, after Inherit.
func (s *Space) Pending() int64 {
	size := len(s.pages) * pageSize
	for i := range s.regions {
		size += total(s.regions[i].private) - total(s.regions[i].carried)
	}
	return int64(size)
}

// Inherited is about how much of its memory a template has.
func (s *Space) Inherited() (size int64) {
	for i := range s.regions {
		if r := &s.regions[i]; r.slot != nil {
			size += int64(total(within(r.private, r.slot.private)))
		}
	}
	return size
}

// HasSlots reports whether a restore needs a fork of the template.
func (s *Space) HasSlots() bool {
	return slices.ContainsFunc(s.regions, func(r region) bool { return r.slot != nil })
}
