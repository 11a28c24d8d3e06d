package memory

import (
	"cmp"
	"errors"
	"io"
	"math"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ptrace"
	"deltabox/golib/vault/blocks"
)

const (
	// lazyFrom is the size below which copying a process's pages takes little longer than watching it does.
	lazyFrom = 16 << 20
	// A region is left for later if it has at least leastLazy bytes that can be mapped, and one byte in sparsest.
	leastLazy, sparsest = 16 * pageSize, 256
	// mostMappings keeps a process well below the kernel's usual limit of 65,530.
	mostMappings = 24000
	hugePageSize = 2 << 20
)

// Lazy is a stored address space in which a process can run before its pages have been copied.
//
// Its large regions are at first private mappings of the vault's files. A program could tell those from its own memory,
// so it may make only the calls that Allows passes. Meanwhile Copy fills a twin of each region, in a shelter elsewhere
// in the same address space, and Land then moves the twins into place.
type Lazy struct {
	stored  *StoredSpace
	reader  *blocks.Reader
	proof   *blocks.Proof
	regions []lazyRegion
	shelter Range
	// mapped and copied are the extents that a process starts with in each way.
	mapped, copied []blocks.Extent
	mappingCalls   int         // that Allows has passed
	full           atomic.Bool // the twins have every page
}

type lazyRegion struct {
	region
	shift int // from it to its twin
}

func (r *lazyRegion) twin() Range { return Range{r.Start + r.shift, r.End + r.shift} }

func (r Range) overlaps(other Range) bool { return r.Start < other.End && other.Start < r.End }

func rangeOf(e blocks.Extent) Range { return Range{e.Index * pageSize, (e.Index + e.Count) * pageSize} }

// Lazily verifies the pages, unless they are known to be sound. It gives nil if they had better be copied at once.
// reserved is the ranges that a restore maps or advises after the memory. The reader must last as long as the result.
func (s *StoredSpace) Lazily(r *blocks.Reader, reserved []Range) (*Lazy, error) {
	if s.privateBytes() < lazyFrom || len(s.space.regions) > mostMappings/3 {
		return nil, nil
	}
	if !s.isValid() {
		return nil, errBadSpace
	}
	proof, err := r.Prove(s.contents)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(proof.Extents, func(e blocks.Extent) bool {
		return e.Index > userEnd/pageSize || !isUsable(rangeOf(e).Start, rangeOf(e).End)
	}) {
		return nil, errBadSpace
	}
	l := &Lazy{stored: s, reader: r, proof: proof}
	if l.divide(reserved); len(l.regions) == 0 || !l.findShelter(reserved) {
		return nil, nil
	}
	return l, nil
}

// divide chooses the regions that are left for later, and which of their extents to map.
func (l *Lazy) divide(reserved []Range) {
	regions, rest := l.stored.space.regions, slices.Clone(l.proof.Extents)
	shortest := shortestToMap(rest, mostMappings/2-len(regions))
	for i := range regions {
		r, whole := &regions[i], Range{regions[i].Start, regions[i].End}
		var before, inside []blocks.Extent
		before, rest = cutAt(rest, r.Start)
		inside, rest = cutAt(rest, r.End)
		l.copied = append(l.copied, before...)
		var long, short []blocks.Extent
		size := 0
		for _, e := range inside {
			if e.Count < shortest || e.Repeats && e.Count < leastRepeats {
				short = append(short, e)
			} else {
				long, size = append(long, e), size+e.Count*pageSize
			}
		}
		// The vault's filesystem may forbid execution, and a stack must be able to grow.
		plain := r.Prot&(unix.PROT_READ|unix.PROT_EXEC) == unix.PROT_READ && !r.Has("gd") && !r.Has("dp")
		if !plain || size < max(leastLazy, r.Size()/sparsest) || slices.ContainsFunc(reserved, whole.overlaps) {
			l.copied = append(l.copied, inside...)
			continue
		}
		l.regions, l.mapped, l.copied = append(l.regions, lazyRegion{region: *r}), append(l.mapped, long...), append(l.copied, short...)
	}
	l.copied = append(l.copied, rest...)
}

// shortestToMap gives the count of pages from which extents can be mapped, with no more than most mappings.
func shortestToMap(extents []blocks.Extent, most int) int {
	for shortest := 1; ; shortest *= 2 {
		count := 0
		for _, e := range extents {
			if e.Count >= shortest {
				count += mappingsFor(e)
			}
		}
		if count <= most {
			return shortest
		}
	}
}

// cutAt divides sorted extents at an address. It may change them.
func cutAt(extents []blocks.Extent, address int) (below, above []blocks.Extent) {
	at := 0
	for at < len(extents) && rangeOf(extents[at]).End <= address {
		at++
	}
	below, above = extents[:at:at], extents[at:]
	if index := address / pageSize; len(above) > 0 && above[0].Index < index {
		e := above[0]
		below, above[0] = append(below, e.Cut(e.Index, index-e.Index)), e.Cut(index, e.Index+e.Count-index)
	}
	return below, above
}

// findShelter puts the twins in the middle of the largest gap, far from where the kernel puts new mappings.
// Each lies as its region does within huge pages, so that those can move whole, and apart from the next, so that none merge.
func (l *Lazy) findShelter(reserved []Range) bool {
	taken := append(slices.Clone(reserved), Range{0, shelterEnd}, Range{userEnd, userEnd})
	for i := range l.stored.space.regions {
		taken = append(taken, Range{l.stored.space.regions[i].Start, l.stored.space.regions[i].End})
	}
	for _, m := range l.stored.space.vdso {
		taken = append(taken, Range{m.Start, m.End})
	}
	slices.SortFunc(taken, func(a, b Range) int { return cmp.Compare(a.Start, b.Start) })
	var gap Range
	end := 0
	for _, r := range taken {
		if r.Start-end > gap.Size() {
			gap = Range{end, r.Start}
		}
		end = max(end, r.End)
	}
	start := (gap.Start + gap.Size()/2) &^ (hugePageSize - 1)
	l.shelter = Range{start, start}
	for i := range l.regions {
		r := &l.regions[i]
		r.shift = (l.shelter.End - r.Start + hugePageSize) &^ (hugePageSize - 1)
		l.shelter.End = r.twin().End
	}
	return gap.End-l.shelter.End >= largestNewMapping*16
}

// IsSound reports that the vault's files have not been changed from outside since the pages were verified.
func (l *Lazy) IsSound() bool { return l.proof.Holds() }

// Map gives a blank, privileged task the memory, with the vault's files in the place of the large regions.
func (l *Lazy) Map(blank *ptrace.Task) error {
	space := l.stored.space
	space.regions = slices.Clone(space.regions)
	for i := range l.regions {
		twin, at := l.regions[i].region, l.regions[i].twin()
		twin.Start, twin.End, twin.Prot, twin.private = at.Start, at.End, unix.PROT_READ|unix.PROT_WRITE, nil
		space.regions = append(space.regions, twin)
	}
	slices.SortFunc(space.regions, func(a, b region) int { return cmp.Compare(a.Start, b.Start) })
	return space.fill(blank, func() error { return errors.Join(l.placeExtents(blank), writePages(blank.ID, l.stored.added)) })
}

// An extent of n equal pages is √n mappings of a memfd with √n copies of the page. From leastRepeats on, that is quicker than n copies.
const leastRepeats = 64

func copiesFor(e blocks.Extent) int { return int(math.Sqrt(float64(e.Count))) }

func mappingsFor(e blocks.Extent) int {
	if e.Repeats {
		return copiesFor(e) + 2
	}
	return 1
}

// piece is a range of a process, and the place in a file that has its contents.
type piece struct {
	Range
	fd, offset int
}

// inCopies stands for the descriptor of the memfd.
const inCopies = -1

// pieces says what to map and what to read, and gives the pages of the memfd.
func (l *Lazy) pieces() (mapped, read []piece, copies [][]byte) {
	split := func(pieces []piece, e blocks.Extent, count, fd, offset int) []piece {
		for whole := rangeOf(e); whole.Start < whole.End; whole.Start += count * pageSize {
			pieces = append(pieces, piece{Range{whole.Start, min(whole.Start+count*pageSize, whole.End)}, fd, offset})
		}
		return pieces
	}
	for _, e := range l.mapped {
		if fd, offset := l.proof.File(e); e.Repeats {
			mapped = split(mapped, e, copiesFor(e), inCopies, len(copies)*pageSize)
			copies = append(copies, slices.Repeat([][]byte{l.proof.FirstPage(e)}, copiesFor(e))...)
		} else {
			mapped = append(mapped, piece{rangeOf(e), fd, offset})
		}
	}
	for _, e := range l.copied {
		if fd, offset := l.proof.File(e); e.Repeats {
			read = split(read, e, 1, fd, offset)
		} else {
			read = append(read, piece{rangeOf(e), fd, offset})
		}
	}
	return mapped, read, copies
}

// placeExtents has the task read its copied pages itself, which spares the helper a fault for each.
func (l *Lazy) placeExtents(t *ptrace.Task) error {
	mapped, read, copies := l.pieces()
	var names []int
	for _, p := range slices.Concat(mapped, read) {
		if !slices.Contains(names, p.fd) {
			names = append(names, p.fd)
		}
	}
	files := slices.Clone(names)
	if len(copies) > 0 {
		fd, err := memfdOf(copies)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		files[slices.Index(names, inCopies)] = fd
	}
	given, err := t.Give(files)
	if err != nil {
		return err
	}
	var b ptrace.Batch
	for i := range l.regions {
		r, count := &l.regions[i], 0
		for count < len(mapped) && mapped[count].Start < r.End {
			mapped[count].fd = given[slices.Index(names, mapped[count].fd)]
			count++
		}
		r.mapPieces(&b, mapped[:count])
		mapped = mapped[count:]
	}
	calls := make([]ptrace.Call, len(read))
	for i, p := range read {
		calls[i] = b.Call("read stored memory", unix.SYS_PREAD64, given[slices.Index(names, p.fd)], p.Start, p.Size(), p.offset)
	}
	for _, fd := range given {
		b.Call("close a descriptor", unix.SYS_CLOSE, fd)
	}
	err = t.Run(&b)
	for i := 0; i < len(read) && err == nil; i++ {
		if b.Result(calls[i]) != read[i].Size() {
			err = io.ErrUnexpectedEOF
		}
	}
	return err
}

// mapPieces lays them over the region. Splitting a mapping costs more than making two, so an anonymous one is made anew around them.
func (r *lazyRegion) mapPieces(b *ptrace.Batch, pieces []piece) {
	place := func(p piece, flags int) {
		if p.Size() > 0 && (flags == 0 || r.file == nil) {
			flags |= unix.MAP_PRIVATE | unix.MAP_FIXED | unix.MAP_NORESERVE
			b.Call("map stored memory", unix.SYS_MMAP, p.Start, p.Size(), unix.PROT_READ|unix.PROT_WRITE, flags, p.fd, p.offset)
		}
	}
	if r.file == nil {
		b.Call("unmap memory", unix.SYS_MUNMAP, r.Start, r.Size())
	}
	start := r.Start
	for _, p := range pieces {
		place(piece{Range{start, p.Start}, -1, 0}, unix.MAP_ANONYMOUS)
		place(p, 0)
		start = p.End
	}
	place(piece{Range{start, r.End}, -1, 0}, unix.MAP_ANONYMOUS)
}

func memfdOf(pages [][]byte) (int, error) {
	fd, err := unix.MemfdCreate("deltabox", unix.MFD_CLOEXEC)
	if err != nil {
		return -1, err
	}
	for some := range slices.Chunk(pages, maxIovecs) {
		if n, err := unix.Writev(fd, some); n != len(some)*pageSize {
			unix.Close(fd)
			return -1, cmp.Or(err, error(unix.ENOSPC))
		}
	}
	return fd, nil
}
