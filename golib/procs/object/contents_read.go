package object

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/sys/threads"
)

// source is the ways to a file's data while Capture runs.
type source struct {
	owner    *Process
	what     string      // for errors
	open     *descriptor // nil if it is only mapped
	mappings []*sharedMapping
}

// reopen gives a descriptor for reading, or -1 if the data can be reached only through the mappings.
func (s *source) reopen(known *tracked) (int, error) {
	if s.open != nil {
		return reopenQuietly(s.open.local())
	}
	if known.own != nil {
		return duplicate(known.own.fd)
	}
	m := s.mappings[0]
	fd, _ := procfs.Open(m.owner.Task.ID, m.link(), unix.O_RDONLY) // only the host's root may
	return fd, nil
}

// read records a source's data. key names the file from one Capture to the next, and inspect gets it if it can be opened.
func (c *capturer) read(key any, s *source, into *contents, inspect func(fd int) error) error {
	err := c.track(key, s, into, func(known *tracked, r *reading) error {
		fd, err := s.reopen(known)
		if err != nil {
			return err
		}
		if fd < 0 {
			return r.mapped(s.mappings)
		}
		defer unix.Close(fd)
		if err := inspect(fd); err != nil {
			return err
		}
		return r.file(fd)
	})
	if err != nil {
		return fmt.Errorf("read %s of %s: %w", s.what, s.owner, err)
	}
	return nil
}

// reading is contents in the making.
type reading struct {
	contents
	// base is an earlier record, which the file still equals but for what is stale.
	base  *contents
	stale spans
	// others is the size of the record's other contents, and bytesRead what this has cost.
	others, bytesRead int64
}

// extent is a part of a file that may hold data.
type extent struct {
	span
	// read may fall short. It gives errEnded at the end of a file whose size is not known.
	read func(buffer []byte, offset int64) (int, error)
}

var errEnded = errors.New("the file ends here")

// draft is a chunk that has to be read in some part.
type draft struct {
	*chunk
	old     *chunk
	extents []extent
}

// drafts gives them in order, with nothing yet in their stale pages, and takes over the other chunks.
func (r *reading) drafts(extents []extent) []*draft {
	byOffset := map[int64]*draft{}
	for _, k := range r.base.chunks {
		stale := r.stale.within(k.span())
		if len(stale) == 0 {
			r.chunks = append(r.chunks, k)
			continue
		}
		d := &draft{chunk: &chunk{offset: k.offset, pages: k.pages}, old: k}
		for _, s := range stale {
			clear(d.pages[(s.start-k.offset)/pageSize : (s.end-k.offset)/pageSize])
		}
		byOffset[k.offset] = d
	}
	for _, e := range extents {
		r.bytesRead += e.size()
		for offset := e.start - e.start%window; offset < e.end; offset += window {
			if byOffset[offset] == nil {
				byOffset[offset] = &draft{chunk: &chunk{offset: offset}}
			}
			d := byOffset[offset]
			d.extents = append(d.extents, extent{span{max(e.start, offset), min(e.end, offset+window)}, e.read})
		}
	}
	return slices.SortedFunc(maps.Values(byOffset), func(a, b *draft) int { return cmp.Compare(a.offset, b.offset) })
}

// fill reads extents, which start at pages and hold all the data that is stale.
func (r *reading) fill(extents []extent) error {
	const share = 8
	drafts := r.drafts(extents)
	var total atomic.Int64
	var ending sync.Mutex
	err := threads.Spread(len(drafts), share, func(i int) error {
		reached, err := drafts[i].fill()
		if errors.Is(err, errEnded) {
			ending.Lock()
			defer ending.Unlock()
			r.size, err = min(r.size, reached), nil
		}
		return cmp.Or(err, checkContents(r.others+total.Add(drafts[i].bytes())))
	})
	for _, d := range drafts {
		if d.old != nil && d.old.pages == d.pages {
			r.chunks = append(r.chunks, d.old)
		} else if d.bytes() > 0 {
			r.chunks = append(r.chunks, d.chunk)
		}
	}
	slices.SortFunc(r.chunks, func(a, b *chunk) int { return cmp.Compare(a.offset, b.offset) })
	return err
}

// fill gives the offset at which it failed.
func (d *draft) fill() (reached int64, err error) {
	buffer, _ := windows.Get().(*[window]byte)
	defer windows.Put(buffer)
	for _, e := range d.extents {
		for reached = e.start; reached < e.end && err == nil; {
			var n int
			if n, err = e.read(buffer[reached-e.start:e.size()], reached); n == 0 {
				err = cmp.Or[error](err, unix.EIO)
			}
			reached += int64(max(n, 0))
		}
		if d.put(e.start, buffer[:reached-e.start], d.old); err != nil {
			break
		}
	}
	return reached, err
}

// split parts what is stale in some bounds. To look for holes in a short span costs more than to read it.
func (r *reading) split(bounds span) (short, long spans) {
	for _, s := range r.stale.within(bounds) {
		if s.size() < window && s != bounds {
			short = append(short, s)
		} else {
			long = append(long, s)
		}
	}
	return short, long
}

func (r *reading) file(fd int) error {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return err
	}
	r.size = stat.Size
	filled, long := r.split(span{0, stat.Size})
	if len(long) > 0 {
		data, err := dataIn(fd, span{long[0].start, long[len(long)-1].end})
		if err != nil {
			return err
		}
		filled = filled.union(long.without(long.without(data)))
	}
	read := func(buffer []byte, offset int64) (int, error) { return unix.Pread(fd, buffer, offset) }
	var extents []extent
	for _, s := range filled {
		extents = append(extents, extent{s, read})
	}
	return r.fill(extents)
}

// dataIn gives the pages of a file, from those in some bounds, that are no holes.
func dataIn(fd int, bounds span) (data spans, _ error) {
	for end := bounds.start; end < bounds.end; {
		start, err := unix.Seek(fd, end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		}
		if err == nil {
			end, err = unix.Seek(fd, start, unix.SEEK_HOLE)
		}
		if err != nil {
			return nil, err
		}
		data = data.with(span{start &^ (pageSize - 1), (end + pageSize - 1) &^ (pageSize - 1)})
	}
	return data, nil
}

// portion is a mapping through which a file is read.
type portion struct {
	procfs.Mapping
	pid      int
	resident residence
}

func spanOf(m procfs.Mapping) span { return span{int64(m.Offset), int64(m.Offset + m.Size())} }

// addressIn gives where a mapping has an offset of its file.
func addressIn(m procfs.Mapping, offset int64) int { return m.Start + int(offset) - m.Offset }

// mapped records the parts of a file that some process maps. Nothing can reach the rest.
func (r *reading) mapped(mappings []*sharedMapping) error {
	var all []portion
	for _, m := range mappings {
		all = append(all, portion{m.Mapping, m.owner.Task.ID, m.owner.residence})
	}
	slices.SortStableFunc(all, func(a, b portion) int { return a.Offset - b.Offset })
	return r.portions(all)
}

// portions takes them in the order of their offsets.
func (r *reading) portions(all []portion) error {
	var extents []extent
	for _, p := range all {
		bounds := span{max(int64(p.Offset), r.size), spanOf(p.Mapping).end}
		r.size = max(r.size, bounds.end)
		filled, long := r.split(bounds)
		if len(long) > 0 {
			filled = filled.union(long.without(p.holes(span{long[0].start, long[len(long)-1].end})))
		}
		for _, s := range filled {
			extents = append(extents, extent{s, p.read})
		}
	}
	return r.fill(extents)
}

func (p portion) read(buffer []byte, offset int64) (int, error) {
	address := addressIn(p.Mapping, offset)
	local, remote := unix.Iovec{Base: &buffer[0], Len: uint64(len(buffer))}, unix.RemoteIovec{Base: uintptr(address), Len: len(buffer)}
	if n, err := unix.ProcessVMReadv(p.pid, []unix.Iovec{local}, []unix.RemoteIovec{remote}, 0); err == nil {
		return n, nil
	}
	// This copies twice, but it passes over protections.
	memory, err := procfs.Open(p.pid, "mem", unix.O_RDONLY)
	if err != nil {
		return 0, err
	}
	defer unix.Close(memory)
	n, err := unix.Pread(memory, buffer, int64(address))
	if errors.Is(err, unix.EIO) && p.Prot&unix.PROT_READ != 0 {
		return 0, errEnded
	}
	return n, err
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

// holes gives what is known to hold no data, in some bounds. To read a hole of shared memory would fill it.
func (p portion) holes(bounds span) (holes spans) {
	const stride = 1 << 30
	if p.Device != memoryDevice() {
		return nil
	}
	for start := bounds.start; start < bounds.end; start += stride {
		for i, state := range p.resident(addressIn(p.Mapping, start), int(min(stride, bounds.end-start))) {
			if offset := start + int64(i)*pageSize; state&1 == 0 {
				holes = holes.with(span{offset, offset + pageSize})
			}
		}
	}
	if len(holes) > 0 && maySwap(p.pid, p.Mapping) {
		return nil
	}
	return holes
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
