package memory

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// Patch turns a fork of a process's last template into its next. The two share the pages that it leaves alone.
type Patch struct {
	pid      int
	from, to *Space
	// kept are the parts of the old mappings that go on. Each is the start of a new one, and grows to its size.
	kept  []Range
	sizes []int
	// Those have pages to drop and pages to write. The other mappings are made afresh.
	dropped, changed []Range
	fresh            []region
	// differs is false if the old template will do as it is.
	differs bool
}

// Compare finds how a stopped process, which s surveys, differs from the template that was made of it by the
// survey last. Pages that a Tracker has not seen written since then are not read. depth counts the patches so far.
func (s *Space) Compare(pid, template int, last *Space, depth int) (*Patch, error) {
	if !slices.EqualFunc(s.vdso, last.vdso, func(a, b procfs.Mapping) bool { return a.Start == b.Start }) {
		return nil, errors.New("the process runs another program")
	}
	ours, errOurs := procfs.Open(pid, "mem", unix.O_RDONLY)
	theirs, errTheirs := procfs.Open(template, "mem", unix.O_RDONLY)
	defer fsops.Close(ours, theirs)
	if err := errors.Join(errOurs, errTheirs); err != nil {
		return nil, err
	}
	p := &Patch{pid: pid, from: last, to: s, differs: s.program != last.program || s.bounds != last.bounds || len(s.regions) != len(last.regions)}
	olds := last.regions
	for _, r := range s.regions {
		for len(olds) > 0 && olds[0].End <= r.Start {
			olds = olds[1:]
		}
		if len(olds) == 0 || !r.continues(&olds[0]) {
			p.fresh, p.differs = append(p.fresh, r), true
			continue
		}
		old, whole := &olds[0], []Range{{r.Start, min(r.End, olds[0].End)}}
		changed, err := differences(ours, theirs, within(r.written, whole))
		if err != nil {
			return nil, err
		}
		changed = append(changed, without(r.private, whole)...)
		dropped := without(within(old.private, whole), r.private)
		p.differs = p.differs || len(changed)+len(dropped) > 0 || r.Start != old.Start || r.End != old.End
		if isDue(r.Mapping, depth+1) || len(changed) > 0 && r.Prot&unix.PROT_WRITE == 0 {
			p.fresh = append(p.fresh, r)
			continue
		}
		p.kept, p.sizes = append(p.kept, whole[0]), append(p.sizes, r.Size())
		p.changed, p.dropped = append(p.changed, changed...), append(p.dropped, dropped...)
	}
	return p, nil
}

// IsEmpty reports that the old template has the process's memory still.
func (p *Patch) IsEmpty() bool { return !p.differs }

// continues reports that an old mapping can be cut or grown into this one. Growth at the front would leave
// two mappings, which mremap does not take for one.
func (r *region) continues(old *region) bool {
	if old.Start > r.Start || r.Prot != old.Prot || r.file != old.file || isFileBacked(r.Mapping) != isFileBacked(old.Mapping) {
		return false
	}
	if isFileBacked(r.Mapping) && (r.file == nil || r.Offset-r.Start != old.Offset-old.Start) {
		return false
	}
	for _, hint := range hints {
		if r.Has(hint.flag) != old.Has(hint.flag) {
			return false
		}
	}
	return !slices.ContainsFunc([]string{"dp", "gd", "nr"}, func(flag string) bool { return r.Has(flag) != old.Has(flag) })
}

// without gives what is left of sorted ranges when others are taken away.
func without(ranges, removed []Range) []Range {
	var gaps []Range
	start := 0
	for _, r := range append(slices.Clip(removed), Range{userEnd, userEnd}) {
		if r.Start > start {
			gaps = append(gaps, Range{start, r.Start})
		}
		start = r.End
	}
	return within(ranges, gaps)
}

// readRuns passes on ranges of a process's memory, a piece at a time. The buffer is as large, and free for use.
func readRuns(memory int, runs []Range, each func(address int, data, buffer []byte) error) error {
	chunk, _ := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(chunk)
	for _, run := range runs {
		for address := run.Start; address < run.End; address += chunkSize / 2 {
			size := min(chunkSize/2, run.End-address)
			if err := readAt(memory, address, chunk[:size]); err != nil {
				return err
			}
			if err := each(address, chunk[:size], chunk[size:2*size]); err != nil {
				return err
			}
		}
	}
	return nil
}

func readAt(memory, address int, buffer []byte) error {
	if n, err := unix.Pread(memory, buffer, int64(address)); n != len(buffer) {
		return fmt.Errorf("read memory at %#x: %w", address, errors.Join(err, unix.EFAULT))
	}
	return nil
}

func differences(ours, theirs int, runs []Range) (changed []Range, err error) {
	err = readRuns(ours, runs, func(address int, data, other []byte) error {
		if err := readAt(theirs, address, other); err != nil {
			return err
		}
		for offset := 0; offset < len(data); offset += pageSize {
			if *(*[pageSize]byte)(data[offset:]) != *(*[pageSize]byte)(other[offset:]) {
				changed = extend(changed, Range{address + offset, address + offset + pageSize})
			}
		}
		return nil
	})
	return changed, err
}

// Apply patches a stopped fork of the old template. After an error its memory is spoilt.
func (p *Patch) Apply(task *ptrace.Task) error {
	var old []Range
	for i := range p.from.regions {
		old = extend(old, Range{p.from.regions[i].Start, p.from.regions[i].End})
	}
	var b ptrace.Batch
	for _, gone := range without(old, p.kept) {
		b.Call("unmap memory", unix.SYS_MUNMAP, gone.Start, gone.Size())
	}
	for i, kept := range p.kept {
		if p.sizes[i] > kept.Size() {
			b.Call("grow memory", unix.SYS_MREMAP, kept.Start, kept.Size(), p.sizes[i], 0)
		}
	}
	for _, run := range p.dropped {
		b.Call("drop memory", unix.SYS_MADVISE, run.Start, run.Size(), unix.MADV_DONTNEED)
	}
	var program *file
	if p.to.program != p.from.program {
		program = p.to.program
	}
	if err := task.RenewStubData(); err != nil {
		return err
	}
	fresh := &Space{regions: p.fresh, bounds: p.to.bounds, auxv: p.to.auxv}
	return fresh.remap(task, &b, func() error {
		write := func(pages []page) error { return writePages(task.ID, pages) }
		return errors.Join(fresh.readPages(p.pid, write), p.writeChanged(task))
	}, program)
}

func (p *Patch) writeChanged(task *ptrace.Task) error {
	memory, err := procfs.Open(p.pid, "mem", unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(memory)
	return readRuns(memory, p.changed, func(address int, data, _ []byte) error { return task.WriteMemory(address, data) })
}
