package object

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unique"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

const (
	pageSize = 4096
	// window is the most that one piece holds, and so the grain at which records share.
	window = 256 << 10
	// worthFreeing is the size of record whose memory is given back at once.
	worthFreeing = 32 << 20
)

var (
	zeroPage [pageSize]byte
	windows  = sync.Pool{New: func() any { return new([window]byte) }}
)

// contents is the data of a file that no layer holds. Pages of zeros are left out, and a piece
// that several records have alike is in memory once.
type contents struct {
	size   int64
	pieces []piece
}

type piece struct {
	offset int64
	data   unique.Handle[string]
}

// writeTo fills an empty file.
func (c *contents) writeTo(fd int) error {
	err := unix.Ftruncate(fd, c.size)
	for _, p := range c.pieces {
		text := p.data.Value()
		for data, at := unsafe.Slice(unsafe.StringData(text), len(text)), p.offset; len(data) > 0 && err == nil; {
			var n int
			if n, err = unix.Pwrite(fd, data, at); err == nil {
				data, at = data[n:], at+int64(n)
			}
		}
	}
	return err
}

// source is the ways to a file's data while Capture runs.
type source struct {
	owner    *Process
	what     string      // for errors
	open     *descriptor // nil if it is only mapped
	mappings []*sharedMapping
}

// reopen gives a descriptor for reading, or -1 if the data can be reached only through the mappings.
func (s *source) reopen() (int, error) {
	if s.open != nil {
		return reopenQuietly(s.open.local())
	}
	m := s.mappings[0]
	fd, _ := procfs.Open(m.owner.Task.ID, m.link(), unix.O_RDONLY) // only the host's root may
	return fd, nil
}

// reading is contents in the making.
type reading struct {
	*capturer
	*source
	into *contents
}

// read records a source's data. inspect gets the file too, if it can be opened.
func (c *capturer) read(s *source, into *contents, inspect func(fd int) error) error {
	fd, err := s.reopen()
	r := reading{capturer: c, source: s, into: into}
	if fd >= 0 {
		defer unix.Close(fd)
		if err = inspect(fd); err == nil {
			err = r.file(fd)
		}
	} else if err == nil {
		err = r.mapped()
	}
	if err != nil {
		return fmt.Errorf("read %s of %s: %w", s.what, s.owner, err)
	}
	return nil
}

func (r reading) file(fd int) error {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return err
	}
	r.into.size = stat.Size
	for end := int64(0); end < stat.Size; {
		start, err := unix.Seek(fd, end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		}
		if err == nil {
			end, err = unix.Seek(fd, start, unix.SEEK_HOLE)
		}
		if err == nil {
			_, err = r.copy(fd, 0, start, end)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// copy records the range of the file that lies at a shift in fd. It gives the offset that it got to.
func (r reading) copy(fd int, shift, start, end int64) (int64, error) {
	buffer, _ := windows.Get().(*[window]byte)
	defer windows.Put(buffer)
	for start < end {
		n, err := unix.Pread(fd, buffer[:min(end-start, window-start%window)], start+shift)
		if err != nil || n == 0 {
			return start, cmp.Or[error](err, unix.EIO)
		}
		if err := r.add(start, buffer[:n]); err != nil {
			return start, err
		}
		start += int64(n)
	}
	return start, nil
}

func (r reading) add(offset int64, data []byte) error {
	isZero := func(at int) bool {
		page := data[at:min(at+pageSize, len(data))]
		return bytes.Equal(page, zeroPage[:len(page)])
	}
	before := r.set.stored
	for start := 0; start < len(data); start += pageSize {
		end := start
		for end < len(data) && !isZero(end) {
			end = min(end+pageSize, len(data))
		}
		if end > start { // unique.Make keeps a copy, not the buffer
			r.into.pieces = append(r.into.pieces, piece{offset + int64(start), unique.Make(unsafe.String(&data[start], end-start))})
			r.set.stored += int64(end - start)
			start = end
		}
	}
	if before < worthFreeing && r.set.stored >= worthFreeing {
		r.onRelease(freeMemorySoon)
	}
	return checkContents(r.set.stored)
}

func checkContents(size int64) error {
	if size > contentsLimit() {
		return fault.New(fault.UnsupportedState, "cannot checkpoint: shared memory and deleted files exceed %d MiB, a quarter of this machine's memory",
			contentsLimit()>>20)
	}
	return nil
}

var freeing atomic.Bool

// freeMemorySoon gives a released record's memory back, once its owner has had time to drop it.
func freeMemorySoon() {
	if freeing.CompareAndSwap(false, true) {
		time.AfterFunc(time.Second, func() {
			freeing.Store(false)
			debug.FreeOSMemory()
		})
	}
}

var contentsLimit = sync.OnceValue(func() int64 {
	var machine unix.Sysinfo_t
	_ = unix.Sysinfo(&machine)
	return int64(machine.Totalram) * int64(machine.Unit) / 4
})

// mapped records the parts of a file that some process maps. Nothing can reach the rest.
func (r reading) mapped() error {
	slices.SortFunc(r.mappings, func(a, b *sharedMapping) int { return a.Offset - b.Offset })
	for _, m := range r.mappings {
		part := m.Mapping
		if known := int(r.into.size) - part.Offset; known > 0 {
			part.Start, part.Offset = part.Start+known, part.Offset+known
		}
		if part.Start >= part.End {
			continue
		}
		if err := r.mapping(m.owner.Task.ID, part, m.owner.residence); err != nil {
			return err
		}
	}
	return nil
}

// residence answers as mincore(2) does, or with nil.
type residence func(start, size int) []byte

func (p *Process) residence(start, size int) []byte {
	var b ptrace.Batch
	vector := b.Reserve(size / pageSize)
	b.Call("find resident pages", unix.SYS_MINCORE, start, size, vector)
	if p.Task.Run(&b) != nil {
		return nil
	}
	return b.Bytes(vector, size/pageSize)
}

func (r reading) mapping(pid int, m procfs.Mapping, resident residence) error {
	memory, err := procfs.Open(pid, "mem", unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(memory)
	shift := int64(m.Start - m.Offset)
	for _, run := range filledRuns(pid, m, resident) {
		reached, err := r.copy(memory, shift, int64(run[0])-shift, int64(run[1])-shift)
		if errors.Is(err, unix.EIO) && m.Prot&unix.PROT_READ != 0 { // the file ends here
			r.into.size = max(r.into.size, reached)
			return nil
		}
		if err != nil {
			return err
		}
	}
	r.into.size = int64(m.Offset + m.Size())
	return nil
}

// filledRuns gives the address ranges of a mapping that may hold data. To read a hole of shared memory would fill it.
func filledRuns(pid int, m procfs.Mapping, resident residence) (runs [][2]int) {
	const stride = 1 << 30
	whole := [][2]int{{m.Start, m.End}}
	if m.Device != memoryDevice() {
		return whole
	}
	for start := m.Start; start < m.End; start += stride {
		pages := resident(start, min(stride, m.End-start))
		if pages == nil {
			return whole
		}
		for i, state := range pages {
			address := start + i*pageSize
			switch last := len(runs) - 1; {
			case state&1 == 0:
			case last >= 0 && runs[last][1] == address:
				runs[last][1] += pageSize
			default:
				runs = append(runs, [2]int{address, address + pageSize})
			}
		}
	}
	if !slices.Equal(runs, whole) && maySwap(pid, m) {
		return whole
	}
	return runs
}

// maySwap reports that some of a mapping may be swapped out, which mincore cannot tell from a hole.
func maySwap(pid int, m procfs.Mapping) bool {
	var machine unix.Sysinfo_t
	if unix.Sysinfo(&machine) == nil && machine.Freeswap == machine.Totalswap {
		return false
	}
	all, err := procfs.ReadSmaps(pid)
	return err != nil || slices.ContainsFunc(all, func(other procfs.Mapping) bool {
		return other.Start < m.End && m.Start < other.End && other.Private > 0
	})
}
