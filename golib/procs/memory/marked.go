package memory

import (
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/userfault"
)

// findMarked finds, faster than a full scan, most of the pages of tracked anonymous memory that are still marked.
func (r *region) findMarked(pagemap int, last *Space) (marked []Range, err error) {
	var had, unmarked []Range
	for _, old := range last.overlapping(r.span()) {
		had = append(had, within([]Range{r.span()}, old.private)...)
	}
	if err := (pageScan{unmarked: true}).run(pagemap, r.span(), func(run Range, _ int) { unmarked = extend(unmarked, run) }); err != nil {
		return nil, err
	}
	if len(unmarked) > 2*r.Size()/hugePageSize { // a call for each would cost more than the full scan
		return nil, nil
	}
	// That may have passed over a stretch whose page table has been freed. One page shows whether it has.
	var entry [1]uint64
	table := -1
	for _, run := range without(had, unmarked) {
		for run.Start < run.End {
			part := Range{run.Start, min(run.End, (run.Start+hugePageSize)&^(hugePageSize-1))}
			if run.Start = part.End; part.Start/hugePageSize != table {
				if table, err = part.Start/hugePageSize, readPagemap(pagemap, part.Start, entry[:]); err != nil {
					return nil, err
				}
			}
			if entry[0]&(pagePresent|pageSwapped) != 0 {
				marked = extend(marked, part)
			}
		}
	}
	return marked, nil
}

// reportsEmptyEntries tries what findMarked needs and the manual does not promise: that a dropped page counts as unmarked.
var reportsEmptyEntries = sync.OnceValue(func() bool {
	memory, err := unix.Mmap(-1, 0, 2*pageSize, readWrite, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Munmap(memory) }()
	fd, err := userfault.TrackOwnWrites()
	if err != nil {
		return false
	}
	defer unix.Close(int(fd))
	pagemap, err := procfs.Open(unix.Getpid(), "pagemap", unix.O_RDONLY)
	if err != nil {
		return false
	}
	defer unix.Close(pagemap)
	start := int(uintptr(unsafe.Pointer(&memory[0])))
	span := Range{start, start + len(memory)}
	var found []Range
	return fd.Watch(span.Start, span.Size()) == nil && pageScan{flags: userfault.Mark}.run(pagemap, span, func(Range, int) {}) == nil &&
		unix.Madvise(memory[pageSize:], unix.MADV_DONTNEED) == nil &&
		pageScan{unmarked: true}.run(pagemap, span, func(run Range, _ int) { found = append(found, run) }) == nil &&
		slices.Equal(found, []Range{{start + pageSize, span.End}})
})
