package memory

import (
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/vdso"
	"deltabox/golib/sys/ptrace"
)

// allBut gives the addresses outside the stub and kept, which it sorts.
func allBut(kept []Range) []Range {
	return without([]Range{{0, ptrace.CodeAddress}, {ptrace.DataEnd, userEnd}}, joined(kept))
}

func unmapAllBut(b *ptrace.Batch, kept []Range) {
	for _, gone := range allBut(kept) {
		b.Call("unmap memory", unix.SYS_MUNMAP, gone.Start, gone.Size())
	}
}

// Narrow adds the calls after which a fork of the template passes on only the slots of some spaces.
// widen adds those that undo it.
func (im *Image) Narrow(b *ptrace.Batch, spaces []*Space) (widen func()) {
	wanted := map[*slot]bool{}
	for _, s := range spaces {
		for i := range s.regions {
			wanted[s.regions[i].slot] = true
		}
	}
	kept, unwanted := spansOf(im.vdso), []Range(nil)
	for s := range im.slots {
		if wanted[s] {
			kept = append(kept, s.place())
		} else {
			unwanted = append(unwanted, s.place())
		}
	}
	unwanted = joined(unwanted)
	spans := slices.DeleteFunc(allBut(kept), func(span Range) bool { return !meets(unwanted, span) })
	// Each call reports the gaps in its range, having done the rest.
	advise := func(advice int) {
		for _, span := range spans {
			b.Try(unix.SYS_MADVISE, span.Start, span.Size(), advice)
		}
	}
	advise(unix.MADV_DONTFORK)
	return func() { advise(unix.MADV_DOFORK) }
}

// Reshape gives the space's mappings to a privileged task that has a fork of the image's template to itself.
// Follow with WritePages, and then run the batch that it gives.
func (s *Space) Reshape(t *ptrace.Task, im *Image) (last *ptrace.Batch, err error) {
	var fresh []region
	var kept []Range
	for i := range s.regions {
		if r := &s.regions[i]; r.slot == nil {
			fresh = append(fresh, *r)
		} else {
			kept = append(kept, r.piece().shifted(r.slot.shift))
		}
	}
	program := s.program
	if program == im.program {
		program = nil
	}
	given, err := giveFiles(t, fresh, program)
	if err != nil {
		return nil, err
	}
	var b ptrace.Batch
	kept = joined(append(kept, spansOf(im.vdso)...))
	unmapAllBut(&b, kept)
	if program != nil {
		s.setBounds(&b, given[program])
	} else if s.bounds != im.bounds {
		s.setBounds(&b, -1)
	}
	placeVDSO := s.shelterVDSO(&b, im, kept)
	last = &ptrace.Batch{}
	for i := range s.regions {
		if r := &s.regions[i]; r.slot != nil {
			r.takePiece(&b, last, len(pagesIn(s.pages, r.span())) > 0)
		}
	}
	placeVDSO()
	for i := range fresh {
		r := &fresh[i]
		if r.mapInto(&b, given[r.file]); len(r.private) > 0 && r.Prot&readWrite != readWrite {
			last.Call("protect memory", unix.SYS_MPROTECT, r.Start, r.Size(), r.Prot)
		}
	}
	for _, fd := range given {
		b.Try(unix.SYS_CLOSE, fd)
	}
	return last, t.Run(&b)
}

// shelterVDSO moves the template's vDSO out of the way, unless it is in its place.
func (s *Space) shelterVDSO(b *ptrace.Batch, im *Image, kept []Range) (place func()) {
	for _, m := range im.vdso {
		if vdso.IsCode(m) && im.bounds.startStack != s.family() { // its patch jumps to a shim that this process may lack
			b.Call("renew the vDSO", unix.SYS_MADVISE, m.Start, m.Size(), unix.MADV_DONTNEED)
		}
	}
	if slices.Equal(spansOf(s.vdso), spansOf(im.vdso)) {
		return func() {}
	}
	size := total(spansOf(im.vdso))
	start := firstFree(joined(append(s.spans(), kept...)), slotsStart, size)
	sheltered := shelterVDSO(b, im.vdso, start)
	return func() {
		s.placeVDSO(b, sheltered)
		b.Call("unmap memory", unix.SYS_MUNMAP, start, max(size, pageSize)) // what the program had unmapped
	}
}

// takePiece makes the region out of its slot.
func (r *region) takePiece(b, last *ptrace.Batch, hasPages bool) {
	addMove(b, r.Start+r.slot.shift, r.piece().Size(), r.span())
	for _, run := range r.dropped() {
		b.Call("drop memory", unix.SYS_MADVISE, run.Start, run.Size(), unix.MADV_DONTNEED)
	}
	prot := r.slot.Prot
	if hasPages && prot&readWrite != readWrite {
		prot |= readWrite
		b.Call("protect memory", unix.SYS_MPROTECT, r.Start, r.Size(), prot)
	}
	if prot != r.Prot {
		last.Call("protect memory", unix.SYS_MPROTECT, r.Start, r.Size(), r.Prot)
	}
}

// WritePages gives a process the pages that the space keeps. Any goroutine may call it.
func (s *Space) WritePages(pid int) error { return writePages(pid, s.pages) }
