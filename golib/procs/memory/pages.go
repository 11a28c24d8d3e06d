package memory

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
)

// page is one page of contents. Checkpoints share the pages that did not change between them.
type page struct {
	address int
	data    *[pageSize]byte
}

const (
	chunkSize = 256 << 10
	maxIovecs = 1024 // UIO_MAXIOV
)

var (
	zeroPage [pageSize]byte
	chunks   = sync.Pool{New: func() any { return new([chunkSize]byte) }}
)

// The bits of a pagemap entry.
const (
	pagePresent   = 1 << 63
	pageSwapped   = 1 << 62
	pageOfFile    = 1 << 61
	pageExclusive = 1 << 56
)

// privatePages finds the pages that are anonymous, in memory or in swap.
func privatePages(pagemap int, within Range) ([]Range, error) {
	return findPages(nil, pagemap, within, isPrivate)
}

func isPrivate(entry uint64) bool {
	return entry&(pagePresent|pageSwapped) != 0 && entry&pageOfFile == 0
}

func readPagemap(pagemap, address int, entries []uint64) error {
	buffer := unsafe.Slice((*byte)(unsafe.Pointer(&entries[0])), 8*len(entries))
	if n, err := unix.Pread(pagemap, buffer, int64(address/pageSize*8)); n != len(buffer) {
		return fmt.Errorf("read pagemap: %w", errors.Join(err, unix.ESRCH))
	}
	return nil
}

// findPages appends to found the pages whose pagemap entry is wanted.
func findPages(found []Range, pagemap int, within Range, wanted func(entry uint64) bool) ([]Range, error) {
	var entries [2048]uint64
	for address := within.Start; address < within.End; {
		count := min(len(entries), (within.End-address)/pageSize)
		if err := readPagemap(pagemap, address, entries[:count]); err != nil {
			return nil, err
		}
		for _, entry := range entries[:count] {
			if wanted(entry) {
				found = extend(found, Range{address, address + pageSize})
			}
			address += pageSize
		}
	}
	return found, nil
}

// reading is a stopped process whose pages are read.
type reading struct {
	pid    int
	memory int // its /proc/PID/mem
}

// read passes on some of a region's pages, a chunk at a time. The data is then reused.
//
// process_vm_readv takes half the time, but it pins pages, which makes the kernel copy each one shared with a fork.
func (from reading) read(r *region, runs []Range, each func(address int, data []byte) error) error {
	if writtenOnly := len(r.carried) > 0; r.Prot&unix.PROT_READ == 0 || r.isOrphaned() || r.Joint > 0 && !writtenOnly {
		return r.readPages(from.memory, runs, each)
	}
	chunk, _ := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(chunk)
	remote, size := make([]unix.RemoteIovec, 0, min(len(runs), chunkSize/pageSize)), 0
	flush := func() error {
		if n, err := unix.ProcessVMReadv(from.pid, []unix.Iovec{{Base: &chunk[0], Len: uint64(size)}}, remote, 0); n != size {
			return errRead(int(remote[0].Base), err)
		}
		data := chunk[:size]
		for _, part := range remote {
			if err := each(int(part.Base), data[:part.Len]); err != nil {
				return err
			}
			data = data[part.Len:]
		}
		remote, size = remote[:0], 0
		return nil
	}
	for i, run := range runs {
		for run.Start < run.End {
			part := min(run.Size(), chunkSize-size)
			remote = append(remote, unix.RemoteIovec{Base: uintptr(run.Start), Len: part})
			if size, run.Start = size+part, run.Start+part; size == chunkSize || i == len(runs)-1 {
				if err := flush(); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// readPages is read, through /proc/PID/mem.
func (r *region) readPages(memory int, runs []Range, each func(address int, data []byte) error) error {
	chunk, _ := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(chunk)
	for _, run := range runs {
		for address := run.Start; address < run.End; address += chunkSize {
			buffer := chunk[:min(chunkSize, run.End-address)]
			n, err := unix.Pread(memory, buffer, int64(address))
			// The mapping of a deleted file is read whole, and may reach past the file's end.
			if pastEnd := r.isOrphaned() && (n > 0 || errors.Is(err, unix.EIO)); n != len(buffer) && !pastEnd {
				return errRead(address, err)
			}
			if err := each(address, buffer[:max(n, 0)]); err != nil {
				return err
			}
		}
	}
	return nil
}

func errRead(address int, cause error) error {
	return fmt.Errorf("read memory at %#x: %w", address, errors.Join(cause, unix.EFAULT))
}

// isImplied is true of contents that a page has without being written.
func (r *region) isImplied(contents *[pageSize]byte) bool {
	return r.file == nil && *contents == zeroPage
}

// pagesIn gives those of sorted pages that lie in a range.
func pagesIn(pages []page, span Range) []page {
	return pages[indexOf(pages, span.Start):indexOf(pages, span.End)]
}

// inStretches shares out work on sorted ranges among the processors. No two stretches have a part of one huge page.
func inStretches(runs []Range, work func(runs []Range) error) error {
	const stretch = 4 * hugePageSize
	if total(runs) <= stretch {
		return work(runs)
	}
	var group errgroup.Group
	group.SetLimit(min(runtime.NumCPU(), 8))
	for end := 0; len(runs) > 0; {
		start := max(runs[0].Start, end) &^ (stretch - 1)
		end = start + stretch
		part := within([]Range{{start, end}}, runs)
		group.Go(func() (err error) {
			defer fault.Recover(&err)
			return work(part)
		})
		for len(runs) > 0 && runs[0].End <= end {
			runs = runs[1:]
		}
	}
	return group.Wait()
}

func writePages(pid int, pages []page) error {
	local := make([]unix.Iovec, 0, min(len(pages), maxIovecs))
	var remote []unix.RemoteIovec
	for len(pages) > 0 {
		local, remote = local[:0], remote[:0]
		for _, p := range pages[:min(len(pages), maxIovecs)] {
			local = append(local, unix.Iovec{Base: &p.data[0], Len: pageSize})
			if last := len(remote) - 1; last >= 0 && int(remote[last].Base)+remote[last].Len == p.address {
				remote[last].Len += pageSize
			} else {
				remote = append(remote, unix.RemoteIovec{Base: uintptr(p.address), Len: pageSize})
			}
		}
		if n, err := unix.ProcessVMWritev(pid, local, remote, 0); n != len(local)*pageSize {
			return fmt.Errorf("write memory at %#x: %w", pages[max(n, 0)/pageSize].address, errors.Join(err, unix.EFAULT))
		}
		pages = pages[len(local):]
	}
	return nil
}
