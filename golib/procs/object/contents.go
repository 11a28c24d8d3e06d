package object

import (
	"bytes"
	"cmp"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
)

const (
	pageSize = 4096
	// window is what one chunk covers, and the most that is read at once.
	window = 256 << 10
	// worthFreeing is the size of record whose memory is given back at once.
	worthFreeing = 32 << 20
)

var (
	zeroPage page
	windows  = sync.Pool{New: func() any { return new([window]byte) }}
)

type page = [pageSize]byte

// contents is the data of a file that no layer holds. Pages of zeros are left out, and the records of one file share
// the pages and the chunks that have not changed.
type contents struct {
	size   int64
	chunks []*chunk // in order
	// released says that its record has been. The shelf's lock guards it.
	released bool
}

// chunk is the pages of one window, which never change.
type chunk struct {
	offset int64
	pages  [window / pageSize]*page
	// users counts the records that Capture has made with it, until they are released.
	users atomic.Int32
	// stored is where it was last written to the vault, or nil.
	stored atomic.Pointer[storedTree]
}

func (k *chunk) span() span { return span{k.offset, k.offset + window} }

func (k *chunk) bytes() (size int64) {
	for _, p := range &k.pages {
		if p != nil {
			size += pageSize
		}
	}
	return size
}

// put sets the pages that data covers, from an offset in the file. It takes those that are alike from old, which may be nil.
func (k *chunk) put(offset int64, data []byte, old *chunk) {
	for at := (offset - k.offset) / pageSize; len(data) > 0; at++ {
		part := data[:min(len(data), pageSize)]
		switch data = data[len(part):]; {
		case bytes.Equal(part, zeroPage[:len(part)]):
			k.pages[at] = nil
		case old != nil && old.pages[at] != nil && bytes.Equal(part, old.pages[at][:len(part)]) &&
			bytes.Equal(old.pages[at][len(part):], zeroPage[len(part):]):
			k.pages[at] = old.pages[at]
		default:
			copied := make([]byte, pageSize)
			copy(copied, part)
			k.pages[at] = (*page)(copied)
		}
	}
}

func (c *contents) bytes() (size int64) {
	for _, k := range c.chunks {
		size += k.bytes()
	}
	return size
}

// chunkAt gives nil for a window of zeros.
func (c *contents) chunkAt(offset int64) *chunk {
	if at, found := slices.BinarySearchFunc(c.chunks, offset, func(k *chunk, offset int64) int { return cmp.Compare(k.offset, offset) }); found {
		return c.chunks[at]
	}
	return nil
}

// windows gives those that have data.
func (c *contents) windows() (all spans) {
	for _, k := range c.chunks {
		all = all.with(k.span())
	}
	return all
}

// dataOf gives a page of a chunk, as far as the file goes.
func (c *contents) dataOf(k *chunk, index int) (offset int64, data []byte) {
	if offset = k.offset + int64(index)*pageSize; k.pages[index] != nil && offset < c.size {
		data = k.pages[index][:min(pageSize, c.size-offset)]
	}
	return offset, data
}

// differences gives the pages that two records do not share.
func (c *contents) differences(other *contents) (differing spans) {
	for i, pair := range [][2]*contents{{c, other}, {other, c}} {
		var found spans
		for _, k := range pair[0].chunks {
			theirs := pair[1].chunkAt(k.offset)
			if theirs == k || theirs != nil && i > 0 {
				continue
			}
			for at, p := range &k.pages {
				if offset := k.offset + int64(at)*pageSize; theirs == nil && p != nil || theirs != nil && theirs.pages[at] != p {
					found = found.with(span{offset, offset + pageSize})
				}
			}
		}
		differing = differing.union(found)
	}
	return differing
}

func (c *contents) equal(other *contents) bool {
	return c.size == other.size && slices.EqualFunc(c.chunks, other.chunks, func(a, b *chunk) bool {
		return a.offset == b.offset && slices.EqualFunc(a.pages[:], b.pages[:], func(p, q *page) bool {
			return p == q || p != nil && q != nil && *p == *q
		})
	})
}

// writeTo fills an empty file.
func (c *contents) writeTo(fd int) error {
	if err := unix.Ftruncate(fd, c.size); err != nil {
		return err
	}
	_, err := c.writeWithin(fd, everywhere)
	return err
}

// writeWithin writes the data that lies in some spans of whole pages, and gives where there was any.
func (c *contents) writeWithin(fd int, wanted spans) (written spans, err error) {
	var run [][]byte
	var start, end int64
	flush := func() {
		for len(run) > 0 && err == nil {
			var n int
			n, err = unix.Pwritev(fd, run, start)
			for start += int64(n); n > 0 && n >= len(run[0]); run = run[1:] {
				n -= len(run[0])
			}
			if n > 0 {
				run[0] = run[0][n:]
			}
		}
	}
	for _, k := range c.chunks {
		for _, part := range wanted.within(k.span()) {
			for at := part.start; at < part.end && err == nil; at += pageSize {
				offset, data := c.dataOf(k, int((at-k.offset)/pageSize))
				if data == nil {
					continue
				}
				if offset != end || len(run) == len(k.pages) {
					flush()
					start = offset
				}
				run, end, written = append(run, data), offset+pageSize, written.with(span{offset, offset + pageSize})
			}
		}
	}
	flush()
	return written, err
}

// count makes contents that have just been read part of the record's size.
func (c *capturer) count(data *contents) error {
	set, chunks, before := c.set, data.chunks, c.set.stored
	for _, k := range chunks {
		k.users.Add(1)
	}
	set.stored, set.chunks = set.stored+data.bytes(), append(set.chunks, chunks...)
	if before < worthFreeing && set.stored >= worthFreeing {
		c.onRelease(freeMemorySoon)
	}
	return checkContents(set.stored)
}

// Share is Bytes, with what several records have divided among them.
func (s *Set) Share() int64 {
	share := s.stored
	for _, k := range s.chunks {
		if users := int64(k.users.Load()); users > 1 {
			share -= k.bytes() * (users - 1) / users
		}
	}
	return share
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
