package memory

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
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

// readPages passes on the private pages of the surveyed process, a chunk at a time. The data is then reused.
//
// It reads /proc/PID/mem: process_vm_readv pins pages, which makes the kernel copy each one shared with a fork.
func (s *Space) readPages(pid int, each func([]page) error) error {
	memory, err := procfs.Open(pid, "mem", unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(memory)
	chunk, _ := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(chunk)
	pages := make([]page, 0, chunkSize/pageSize)
	for i := range s.regions {
		r := &s.regions[i]
		for _, run := range r.private {
			for address := run.Start; address < run.End; address += chunkSize {
				data, err := r.read(memory, address, chunk[:min(chunkSize, run.End-address)])
				if err != nil {
					return err
				}
				pages = pages[:0]
				for offset := 0; offset < len(data); offset += pageSize {
					if contents := (*[pageSize]byte)(data[offset:]); r.file != nil || *contents != zeroPage {
						pages = append(pages, page{address + offset, contents})
					}
				}
				if err := each(pages); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (r *region) read(memory, address int, buffer []byte) ([]byte, error) {
	n, err := unix.Pread(memory, buffer, int64(address))
	// The mapping of a deleted file is read whole, and may reach past the file's end.
	pastEnd := r.file == nil && isFileBacked(r.Mapping) && (n > 0 || errors.Is(err, unix.EIO))
	if n != len(buffer) && !pastEnd {
		return nil, fmt.Errorf("read memory at %#x: %w", address, errors.Join(err, unix.EFAULT))
	}
	return buffer[:max(n, 0)], nil
}

// Keep reads the contents of the surveyed process. earlier, which may be nil, supplies the pages that are unchanged.
func (s *Space) Keep(pid int, earlier *Space) error {
	var old []page
	if earlier != nil {
		old = earlier.pages
	}
	s.pages = make([]page, 0, len(old))
	return s.readPages(pid, func(pages []page) error {
		for _, p := range pages {
			for len(old) > 0 && old[0].address < p.address {
				old = old[1:]
			}
			if len(old) > 0 && old[0].address == p.address && *old[0].data == *p.data {
				p.data = old[0].data
			} else {
				contents := *p.data
				p.data = &contents
			}
			s.pages = append(s.pages, p)
		}
		return nil
	})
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
