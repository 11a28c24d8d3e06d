package deltas

import (
	"bytes"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
)

const (
	blockSize = 4096
	// window is what a thread takes at a time, and bufferSize what stays in its processor's cache.
	window     = 4 << 20
	bufferSize = 128 << 10
)

var buffers = sync.Pool{New: func() any { return new([2][bufferSize]byte) }}

// stretch is a part of one of a version's files, within one window.
type stretch struct {
	Extent
	fd     int
	mapped []byte // the whole file, or nil
}

// Compare gives the extents of a file in which it differs from the version, in its bytes or its holes.
// No file system tells an ordinary user which blocks have been written, so it reads them all. Nothing may be writing.
func (v *Version) Compare(fd int, size int64, threads int, origins *Origins) (Extents, error) {
	origins.using.RLock()
	defer origins.using.RUnlock()
	mapped := make([][]byte, len(v.files))
	mapped[0] = origins.mapping(v.origin, v.files[0])
	common := Between(0, min(size, v.size))
	data, err := dataIn(fd, common)
	differing := []Extents{Between(v.size, size)}
	var stretches []stretch
	for i, part := range v.parts(common) {
		theirs, errTheirs := dataIn(v.files[i], part)
		ours := part.within(data)
		differing, err = append(differing, ours.without(theirs), theirs.without(ours)), errors.Join(err, errTheirs)
		for _, e := range ours.within(theirs) {
			for start := e.Start; start < e.End; start += window - start%window {
				stretches = append(stretches, stretch{Extent{start, min(e.End, start+window-start%window)}, v.files[i], mapped[i]})
			}
		}
	}
	found := make([]Extents, len(stretches))
	var next atomic.Int64
	threads = max(1, min(threads, len(stretches)))
	outcomes := make(chan error, threads)
	for range threads {
		fault.Go(func() {
			debug.SetPanicOnFault(true) // a disk's error
			var err error
			buffer, _ := buffers.Get().(*[2][bufferSize]byte)
			defer buffers.Put(buffer)
			for i := next.Add(1) - 1; i < int64(len(stretches)) && err == nil; i = next.Add(1) - 1 {
				found[i], err = stretches[i].compare(fd, buffer)
			}
			outcomes <- err
		}, func(err error) { outcomes <- err })
	}
	for range threads {
		err = errors.Join(err, <-outcomes)
	}
	if err != nil {
		return nil, fmt.Errorf("compare a file with its last version: %w", err)
	}
	return union(append(differing, found...)...), nil
}

func (s stretch) compare(other int, buffer *[2][bufferSize]byte) (differing Extents, err error) {
	for start := s.Start; start < s.End; start += bufferSize - start%bufferSize {
		end := min(s.End, start+bufferSize-start%bufferSize)
		ours, theirs := buffer[0][:end-start], buffer[1][:end-start]
		if s.mapped != nil {
			ours = s.mapped[start:end]
		} else {
			err = read(s.fd, ours, start)
		}
		if err := errors.Join(err, read(other, theirs, start)); err != nil {
			return nil, err
		}
		for from := start; from < end; from += blockSize - from%blockSize {
			if to := min(end, from+blockSize-from%blockSize); !bytes.Equal(ours[from-start:to-start], theirs[from-start:to-start]) {
				differing = differing.extended(Extent{from, to})
			}
		}
	}
	return differing, nil
}

func read(fd int, into []byte, offset int64) error {
	n, err := unix.Pread(fd, into, offset)
	if err == nil && n != len(into) {
		return unix.EIO
	}
	return err
}
