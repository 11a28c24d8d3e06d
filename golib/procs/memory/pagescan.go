package memory

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The categories of PAGEMAP_SCAN.
const isWritten, isOfFile, isPresent, isSwapped = 1 << 1, 1 << 2, 1 << 3, 1 << 4

// pageScan is PAGEMAP_SCAN, for the pages that exist: the mark of any other would look like a page in swap.
type pageScan struct {
	// mark has the pages count as unwritten from now on. It passes over the mappings that are not tracked.
	mark bool
	// onlyTracked fails at such a mapping.
	onlyTracked bool
	// skipFiles leaves out the pages of files, which costs a look at each page.
	skipFiles bool
	// unmarked asks instead for each entry of a page table that has no mark, which the kernel finds five times as fast.
	unmarked bool
}

func (p pageScan) run(pagemap int, span Range, each func(run Range, categories int)) error {
	const request, markFlag, onlyTrackedFlag = 0xc0606610, 1, 2
	type run struct {
		Range
		categories int
	}
	chunk, _ := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(chunk)
	// With room for over 512, some kernels report an earlier end than they reached. The next call would then find its own marks.
	runs := unsafe.Slice((*run)(unsafe.Pointer(chunk)), 128)
	scan := struct {
		size, flags, start, end, walkEnd               int
		runs                                           *run
		capacity, most, inverted, all, anyOf, reported int
	}{end: span.End, walkEnd: span.Start, runs: &runs[0], capacity: len(runs), anyOf: isPresent | isSwapped, reported: isWritten | isSwapped}
	if scan.size = int(unsafe.Sizeof(scan)); p.skipFiles {
		scan.inverted, scan.all = isOfFile, isOfFile
	}
	if p.unmarked {
		scan.all, scan.anyOf, scan.reported = isWritten, 0, isWritten
	}
	if p.mark {
		scan.flags |= markFlag
	}
	if p.onlyTracked {
		scan.flags |= onlyTrackedFlag
	}
	for scan.walkEnd < span.End {
		scan.start = scan.walkEnd
		n, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(pagemap), request, uintptr(unsafe.Pointer(&scan)))
		if errno != 0 {
			return fmt.Errorf("scan pagemap: %w", errno)
		}
		for _, found := range runs[:n] {
			each(found.Range, found.categories)
		}
	}
	return nil
}
