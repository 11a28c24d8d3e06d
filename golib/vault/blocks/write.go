package blocks

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault/failpoint"
	"deltabox/golib/sys/fsync"
	"deltabox/golib/sys/threads"
)

const (
	flushSize   = 1 << 20
	syncsAtOnce = 8
	// indexEntryBytes allows for a map that has just doubled, in a heap that doubles between Go's collections.
	indexEntryBytes = 96
)

// appender fills one segment. Whole pages have theirs apart from smaller blocks, so that each can be freed alone.
type appender struct {
	file    *os.File
	segment uint32
	written uint32
	pending []byte
}

func (a *appender) abandon() {
	if a.file != nil {
		a.file.Close()
	}
	*a = appender{}
}

// Writer adds blocks, for one goroutine.
type Writer struct {
	*Reader
	ctx    context.Context
	pinned []func()
}

// Write runs work, and pins the tree that it gives. A program's writes take turns.
func (v *Vault) Write(ctx context.Context, work func(*Writer) (Ref, error)) (*Pin, error) {
	if err := v.create(); err != nil {
		return nil, err
	}
	unlock, err := v.lock(unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer unlock()
	v.writing.Lock()
	defer v.writing.Unlock()
	// The file of pins comes first: if the program dies, it tells the next one that there is garbage.
	if err := v.pins.open(); err != nil {
		return nil, err
	}
	v.dropRemovedSegments()
	var pin *Pin
	err = v.Read(func(r *Reader) error {
		w := &Writer{Reader: r, ctx: ctx}
		root, err := work(w)
		if err == nil {
			err = errors.Join(w.flush(&v.pages), w.flush(&v.small), failpoint.Check("store-write"))
		}
		if err == nil {
			pin, err = v.pin(root)
		}
		for i := 0; i < len(w.pinned) && err == nil; i++ {
			w.pinned[i]()
		}
		return err
	})
	v.pages.pending, v.small.pending = nil, nil
	v.indexed.Store(int64(len(v.index)))
	if err != nil {
		v.pages.abandon()
		v.small.abandon()
		v.GCSoon()
	}
	return pin, err
}

// dropRemovedSegments notices that a GC has removed the segments that were being filled.
func (v *Vault) dropRemovedSegments() {
	for _, a := range []*appender{&v.pages, &v.small} {
		var stat unix.Stat_t
		if a.file != nil && (unix.Fstat(int(a.file.Fd()), &stat) != nil || stat.Nlink == 0 || stat.Size != int64(a.written)) {
			a.abandon()
		}
	}
}

// PinToo hands over a pin of a part of the tree, if the write succeeds and there is room for one.
func (w *Writer) PinToo(part Ref, take func(*Pin)) {
	w.pinned = append(w.pinned, func() {
		if pin, err := w.vault.pin(part); err == nil {
			take(pin)
		}
	})
}

// Put stores from 1 to BlockSize bytes, unless they are there already.
func (w *Writer) Put(data []byte) (Ref, error) { return w.put(data, false) }

func (w *Writer) put(data []byte, table bool) (Ref, error) {
	v, a := w.vault, &w.vault.small
	if len(data) == BlockSize {
		a = &v.pages
	}
	sum := crc32.Checksum(data, castagnoli)
	if known, is := v.index[sum]; is && known.table == table && int(known.size) == len(data) && w.holds(a, known, data) {
		return known, nil
	}
	if err := w.makeRoom(a, len(data)); err != nil {
		return Ref{}, err
	}
	ref := Ref{place{a.segment, a.written + uint32(len(a.pending))}, uint16(len(data)), table, sum}
	a.pending, v.index[sum] = append(a.pending, data...), ref
	return ref, nil
}

// holds compares a block, which may have been freed since, or only share its checksum.
func (w *Writer) holds(a *appender, ref Ref, data []byte) bool {
	if a.file != nil && ref.segment == a.segment && ref.offset >= a.written {
		return bytes.HasPrefix(a.pending[min(int(ref.offset-a.written), len(a.pending)):], data)
	}
	stored, err := w.Peek(ref)
	return err == nil && bytes.Equal(stored, data)
}

func (w *Writer) makeRoom(a *appender, size int) error {
	full := int(a.written)+len(a.pending)+size > segmentSize
	if full || len(a.pending) >= flushSize {
		if err := w.flush(a); err != nil {
			return err
		}
	}
	if full {
		a.abandon()
	}
	for a.file == nil {
		number := rand.Uint32()
		file, err := os.OpenFile(w.vault.path(blocksDir, segmentName(number)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err == nil {
			*a = appender{file: file, segment: number}
		} else if !errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("write to the store: %w", err)
		}
	}
	return nil
}

func (w *Writer) flush(a *appender) error {
	if err := w.ctx.Err(); err != nil || len(a.pending) == 0 {
		return err
	}
	err := w.vault.appendToSegment(a.segment, a.written, len(a.pending), a == &w.vault.pages, func() error {
		_, err := a.file.WriteAt(a.pending, int64(a.written))
		return err
	})
	if err != nil {
		return fmt.Errorf("write to the store: %w", err)
	}
	a.written, a.pending = a.written+uint32(len(a.pending)), a.pending[:0]
	w.vault.unsynced[a.segment] = true
	if m := w.segments[a.segment]; m != nil {
		m.size = int(a.written)
	}
	return nil
}

// sync puts on disk every block that this program has written. Any other that it can refer to is there already.
func (v *Vault) sync() error {
	v.writing.Lock()
	defer v.writing.Unlock()
	if len(v.unsynced) == 0 || v.lost != nil {
		return v.lost
	}
	var works []func() error
	areNamed := true
	for number := range v.unsynced {
		areNamed = areNamed && v.named[number]
		works = append(works, func() error {
			if err := fsync.Path(v.path(blocksDir, segmentName(number))); !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			return nil
		})
	}
	if !areNamed {
		works = append(works, func() error { return fsync.Path(v.path(blocksDir)) })
	}
	for some := range slices.Chunk(works, syncsAtOnce) {
		if err := threads.Together(some...); err != nil {
			if errors.Is(err, unix.EIO) { // the kernel says so once, and a second fsync would succeed
				v.lost = damaged("the disk has failed to write this program's blocks: %w", err)
			}
			return err
		}
	}
	v.named, v.unsynced = v.unsynced, map[uint32]bool{}
	return nil
}

// remember lets later writes share the blocks of a tree that another program wrote.
func (v *Vault) remember(root Ref) error {
	v.writing.Lock()
	defer v.writing.Unlock()
	defer func() { v.indexed.Store(int64(len(v.index))) }()
	return v.Read(func(r *Reader) error {
		return r.visit(root, func(ref Ref) bool {
			known := v.index[ref.sum] == ref
			v.index[ref.sum] = ref
			return !known
		})
	})
}

// IndexBytes estimates the memory that the index takes.
func (v *Vault) IndexBytes() int64 { return v.indexed.Load() * indexEntryBytes }
