package memory

import (
	"errors"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

const (
	// slotFrom is the least for which forking and moving a mapping costs less than copying its pages.
	slotFrom = 8 * pageSize
	// mostSlots keeps a template, and a process that is made from it, well under vm.max_map_count.
	mostSlots = 20000
	// slotsStart lies above the addresses that V8 picks at random, and below those that the kernel does.
	slotsStart = 0x410000000000
)

// Member is a stopped process whose space has been through Inherit.
type Member struct {
	PID   int
	Space *Space
	// Last is as in Basis.
	Last *Space
}

// gathering is a template in the making.
type gathering struct {
	task     *ptrace.Task
	template int // its memory
	image    *Image
	// users counts the processes that have carried pages over in each slot of the old image.
	users map[*slot]int
	// joint has the slots that several processes take.
	joint map[*slot]bool
	taken []Range
	next  int
	// count is how many slots the template has had, old and new.
	count int
}

// Gather makes the next template of a subtree, out of a stopped fork of the last. old is that one's image, or nil for
// a blank. It leaves the members as Keep does. After an error the fork and the spaces are spoilt.
//
// A slot that one process has is brought up to date. One that several have stays as it is, since one address space
// cannot map an anonymous page twice: each process keeps apart the pages in which it differs.
func Gather(task *ptrace.Task, old *Image, members []Member) (_ *Image, err error) {
	if old == nil {
		if old, err = blankImage(task); err != nil {
			return nil, err
		}
	}
	g := &gathering{task: task, users: map[*slot]int{}, joint: map[*slot]bool{}, next: slotsStart}
	g.image = &Image{families: map[int][]*slot{}, vdso: old.vdso, program: old.program, bounds: old.bounds}
	if g.template, err = procfs.Open(task.ID, "mem", unix.O_RDONLY); err != nil {
		return nil, err
	}
	defer unix.Close(g.template)
	g.survey(old, members)
	for _, m := range members {
		if err := g.add(m); err != nil {
			return nil, err
		}
	}
	var b ptrace.Batch
	kept := spansOf(old.vdso)
	for s := range g.image.slots {
		kept = append(kept, s.place())
	}
	unmapAllBut(&b, kept)
	for s := range g.joint {
		s.addCollapse(&b, false)
	}
	return g.image, task.Run(&b)
}

// blankImage readies a blank task to be given any program, which its own code page would prevent.
func blankImage(task *ptrace.Task) (*Image, error) {
	maps, err := procfs.ReadMaps(task.ID)
	if err != nil {
		return nil, err
	}
	return &Image{vdso: vdsoOf(maps)}, (&Space{}).remap(task, &ptrace.Batch{}, func() error { return nil }, nil)
}

// survey finds who has each old slot, and which addresses no new one may take.
func (g *gathering) survey(old *Image, members []Member) {
	g.taken = spansOf(old.vdso)
	for s := range old.slots {
		g.taken, g.count = append(g.taken, s.place()), g.count+1
	}
	for _, m := range members {
		g.taken = append(g.taken, m.Space.spans()...)
		used := map[*slot]bool{}
		for i := range m.Space.regions {
			r := &m.Space.regions[i]
			had := slices.ContainsFunc(m.Last.overlapping(r.span()), func(old region) bool { return old.slot == r.slot })
			if !had && len(r.carried) == 0 {
				r.slot = nil // it will look among the new ones
			} else if r.slot != nil {
				used[r.slot] = true
			}
		}
		for s := range used {
			if g.users[s]++; g.users[s] == 2 {
				g.image.families[m.Space.family()] = append(g.image.families[m.Space.family()], s)
			}
		}
	}
	g.taken = joined(g.taken)
}

// add gives a process's regions their slots in the new image.
func (g *gathering) add(m Member) error {
	memory, err := procfs.Open(m.PID, "mem", unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(memory)
	g.image.sort()
	s, match := m.Space, m.Space.matcher(g.image)
	var pages []page
	var own, fresh []*region
	for i := range s.regions {
		r := &s.regions[i]
		size := total(r.private)
		// Where most pages have changed, a new slot has them in huge pages.
		if g.users[r.slot] == 1 && (total(r.carried) >= size/2 || differingShare(s.regions[i:i+1], reading{m.PID, memory}, g.template) < 0.5) {
			own = append(own, r)
			continue
		}
		carried := pagesIn(s.pages, r.span())
		if g.users[r.slot] < 2 {
			r.slot, r.carried, carried = match(r, nil), nil, nil
		}
		basis := &Basis{Template: g.template, Last: m.Last}
		if g.deservesSlot(r, size) {
			if basis.Room = new(atomic.Int64); r.slot != nil {
				basis.Room.Store(int64(size/2 - len(carried)*pageSize))
			}
		}
		var kept []page
		if err = ErrTooMuch; basis.Room == nil || basis.Room.Load() > 0 {
			kept, err = r.keep(reading{m.PID, memory}, basis)
		}
		switch {
		case errors.Is(err, ErrTooMuch):
			fresh, g.count = append(fresh, r), g.count+1
		case err != nil:
			return err
		default:
			if pages = append(append(pages, carried...), kept...); r.slot != nil {
				g.joint[r.slot] = true
			}
		}
	}
	if err := g.update(m, memory, own, fresh); err != nil {
		return err
	}
	s.pages = sorted(pages)
	s.chargeAfter(m.Last)
	g.image.sort()
	return nil
}

// update puts all the pages of regions in the template: over those of their own slots, or in fresh ones.
func (g *gathering) update(m Member, memory int, own, fresh []*region) error {
	var b ptrace.Batch
	unread := map[*region][]Range{}
	for _, r := range own {
		var stale []Range
		for _, p := range pagesIn(m.Space.pages, r.span()) {
			stale = extend(stale, p.span())
		}
		unread[r] = without(r.private, without(r.carried, stale))
		g.cut(&b, r, len(unread[r]) > 0)
	}
	var made []*slot
	for _, r := range fresh {
		unread[r], r.carried, made = r.private, nil, append(made, g.newSlot(r))
	}
	if err := mapSlots(g.task, &b, made); err != nil {
		return err
	}
	for _, s := range made {
		s.private = nil
	}
	for _, r := range slices.Concat(own, fresh) {
		if err := inStretches(unread[r], func(runs []Range) error { return g.copy(reading{m.PID, memory}, r, runs) }); err != nil {
			return err
		}
		r.slot.private = r.private
		g.image.add(m.Space, r, r.slot)
	}
	return nil
}

// newSlot gives a region a slot of its own, which is still to be mapped.
func (g *gathering) newSlot(r *region) *slot {
	r.slot = &slot{region: r.bare(), shift: g.shiftFor(r)}
	r.slot.Prot |= readWrite
	return r.slot
}

// deservesSlot is for a region with so many bytes of its own.
func (g *gathering) deservesSlot(r *region, size int) bool {
	return size >= slotFrom && !r.isOrphaned() && g.count < mostSlots
}

// mapSlots runs a batch in a template, and then maps new slots there.
func mapSlots(template *ptrace.Task, b *ptrace.Batch, slots []*slot) error {
	mapped := make([]region, len(slots))
	for i, s := range slots {
		mapped[i] = s.region
		mapped[i].Start, mapped[i].End = s.place().Start, s.place().End
	}
	given, err := giveFiles(template, mapped, nil)
	if err != nil {
		return err
	}
	for i, s := range slots {
		mapped[i].mapInto(b, given[s.file])
		s.addCollapse(b, true)
	}
	for _, fd := range given {
		b.Try(unix.SYS_CLOSE, fd)
	}
	return template.Run(b)
}

// cut makes a slot, of a region's size, out of its piece of the old one.
func (g *gathering) cut(b *ptrace.Batch, r *region, writable bool) {
	old, piece := r.slot, r.piece()
	made := &slot{region: r.bare(), shift: old.shift, volatile: old.volatile}
	made.Prot, made.private = old.Prot, within(r.private, old.private)
	if piece.End < r.End {
		made.shift = g.shiftFor(r)
		addMove(b, piece.Start+old.shift, piece.Size(), made.place())
	}
	for _, run := range r.dropped() {
		b.Call("drop memory", unix.SYS_MADVISE, run.Start+made.shift, run.Size(), unix.MADV_DONTNEED)
	}
	if writable && made.Prot&readWrite != readWrite {
		made.Prot |= readWrite
		b.Call("protect memory", unix.SYS_MPROTECT, made.place().Start, made.Size(), made.Prot)
	}
	r.slot = made
}

// shiftFor finds a place for a new slot. mremap moves whole page tables, and huge pages, if they stay aligned.
func (g *gathering) shiftFor(r *region) int {
	const margin = 2 * hugePageSize
	start := firstFree(g.taken, g.next, r.Size()+2*margin)
	g.next = start + r.Size() + margin
	return (start + margin - r.Start) &^ (hugePageSize - 1)
}

// addCollapse turns each stretch that has all its pages into a huge one, which a fork shares with a single entry.
// Unlike MADV_HUGEPAGE that leaves no trace on the mapping, but it needs Linux 6.1, and a page in each stretch.
func (s *slot) addCollapse(b *ptrace.Batch, empty bool) {
	for _, run := range s.private {
		full := Range{(run.Start + hugePageSize - 1) &^ (hugePageSize - 1), run.End &^ (hugePageSize - 1)}.shifted(s.shift)
		if s.file != nil || full.Size() <= 0 {
			continue
		}
		for address := full.Start; empty && address < full.End; address += hugePageSize {
			b.Try(unix.SYS_MADVISE, address, pageSize, unix.MADV_POPULATE_WRITE)
		}
		b.Try(unix.SYS_MADVISE, full.Start, full.Size(), unix.MADV_COLLAPSE)
	}
}

// copy writes to a region's slot those pages of runs that it lacks.
func (g *gathering) copy(from reading, r *region, runs []Range) error {
	return r.readDiffering(from, g.template, runs, nil, func(pages []page) error {
		for i := range pages {
			pages[i].address += r.slot.shift
		}
		return writePages(g.task.ID, pages)
	})
}
