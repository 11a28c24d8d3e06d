package userfault

import (
	"fmt"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The categories of a page, in a Scan.
const (
	Watched = 1 << iota
	Written
	OfFile
	Present
	Swapped // or not mapped, but marked
)

// The flags of a Scan.
const (
	// Mark has the pages that are found count as unwritten from now on. It passes over mappings that are not watched.
	Mark = 1 << iota
	// OnlyWatched fails at such a mapping.
	OnlyWatched
)

// Scan is PAGEMAP_SCAN. It finds the pages whose categories, with Inverted flipped, have All and one of AnyOf.
type Scan struct{ Flags, Inverted, All, AnyOf, Reported int }

// With room for over 512 runs, some kernels report an earlier end than they reached. The next call would then find its own marks.
type scanRuns [128]struct{ start, end, categories int }

var spareRuns = sync.Pool{New: func() any { return new(scanRuns) }}

// Run gives, in order, each run of those pages from start to end, with its categories among Reported.
func (s Scan) Run(pagemap, start, end int, each func(start, end, categories int)) error {
	const request = 0xc0606610
	runs, _ := spareRuns.Get().(*scanRuns)
	defer spareRuns.Put(runs)
	argument := struct {
		size, flags, start, end, walkEnd               int
		runs                                           *scanRuns
		capacity, most, inverted, all, anyOf, reported int
	}{
		flags: s.Flags, end: end, walkEnd: start, runs: runs, capacity: len(runs),
		inverted: s.Inverted, all: s.All, anyOf: s.AnyOf, reported: s.Reported,
	}
	argument.size = int(unsafe.Sizeof(argument))
	for argument.walkEnd < end {
		argument.start = argument.walkEnd
		n, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(pagemap), request, uintptr(unsafe.Pointer(&argument)))
		if errno != 0 {
			return fmt.Errorf("scan pagemap: %w", errno)
		}
		for _, found := range runs[:n] {
			each(found.start, found.end, found.categories)
		}
	}
	return nil
}
