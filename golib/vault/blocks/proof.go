package blocks

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Proof is a tree of whole pages that are known to be sound, so that they can be used where they lie.
// It is valid until its Reader ends.
type Proof struct {
	Extents []Extent

	vault    *Vault
	segments map[uint32]*mapping
}

// Prove verifies a tree of whole pages. It skips those that this program has written or verified, if their segment has
// not been changed from outside since, and they are in the page cache: a disk may give back something else.
func (r *Reader) Prove(root Ref) (*Proof, error) {
	extents, err := r.extents(root)
	if err != nil {
		return nil, err
	}
	p := &Proof{Extents: extents, vault: r.vault, segments: map[uint32]*mapping{}}
	type span struct{ first, end int }
	spans := map[uint32]span{}
	for _, e := range extents {
		first, count := e.pages()
		if known, is := spans[e.segment]; is {
			spans[e.segment] = span{min(known.first, first), max(known.end, first+count)}
		} else {
			spans[e.segment] = span{first, first + count}
		}
	}
	allCached := map[uint32]bool{}
	for number, s := range spans {
		if p.segments[number], err = r.openSegment(number, s.end*BlockSize); err != nil {
			return nil, err
		}
		allCached[number] = p.segments[number].isCached(s.first, s.end-s.first)
	}
	doubtful := slices.DeleteFunc(slices.Clone(extents), func(e Extent) bool {
		m := p.segments[e.segment]
		return m.state.isVerified(e.pages()) && (allCached[e.segment] || m.isCached(e.pages()))
	})
	if len(doubtful) > 0 {
		err = p.verify(r, root, doubtful)
	}
	return p, err
}

// openSegment gives one that has a descriptor, and at least a size.
func (r *Reader) openSegment(number uint32, size int) (*mapping, error) {
	m, err := r.segment(number)
	switch {
	case err != nil:
		return nil, err
	case size > m.size:
		return nil, damaged("%s/%s has been truncated", blocksDir, segmentName(number))
	case m.fd < 0:
		if m.fd, err = unix.Open(m.state.path, unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
			return nil, fmt.Errorf("read the store's %s/%s: %w", blocksDir, segmentName(number), err)
		}
	}
	return m, nil
}

// verify checks the blocks of some of the tree's extents, on every processor at once.
func (p *Proof) verify(r *Reader, root Ref, extents []Extent) error {
	const stretch = 1024
	var group errgroup.Group
	group.SetLimit(min(runtime.NumCPU(), 8))
	refs := make([]Ref, 0, stretch)
	start := func() {
		mine := refs
		refs = make([]Ref, 0, stretch)
		group.Go(func() error { return CatchFaults(func() error { return p.verifyEach(mine) }) })
	}
	var last Ref
	err := CatchFaults(func() error {
		return r.Each(root, func(index int64, ref Ref) error {
			for len(extents) > 0 && extents[0].Index+extents[0].Count <= int(index) {
				extents = extents[1:]
			}
			if len(extents) > 0 && extents[0].Index <= int(index) && ref != last {
				if refs, last = append(refs, ref), ref; len(refs) == stretch {
					start()
				}
			}
			return nil
		})
	})
	start()
	return errors.Join(err, group.Wait())
}

func (p *Proof) verifyEach(refs []Ref) error {
	for i, ref := range refs {
		if i+PrefetchDistance < len(refs) {
			Prefetch(p.block(refs[i+PrefetchDistance].place))
		}
		m := p.segments[ref.segment]
		if err := ref.Verify(p.block(ref.place)[:]); err != nil {
			p.vault.distrust(m.state)
			return err
		}
		m.state.setVerified(ref.offset / BlockSize)
	}
	return nil
}

func (p *Proof) block(at place) *[BlockSize]byte {
	return (*[BlockSize]byte)(p.segments[at.segment].data[at.offset:])
}

// isCached reports whether pages are all in the page cache.
func (m *mapping) isCached(first, count int) bool {
	var stat unix.Cachestat_t
	if unix.Cachestat(uint(m.fd), &unix.CachestatRange{Off: uint64(first * BlockSize), Len: uint64(count * BlockSize)}, &stat, 0) == nil {
		return int(stat.Cache) == count
	}
	return m.isResident(first, count)
}

// isResident is isCached before Linux 6.5, where each page must be asked about.
func (m *mapping) isResident(first, count int) bool {
	resident := make([]byte, count)
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&m.data[first*BlockSize])), uintptr(count*BlockSize), uintptr(unsafe.Pointer(&resident[0])))
	return errno == 0 && !slices.ContainsFunc(resident, func(page byte) bool { return page&1 == 0 })
}

// Holds reports that none of its segments has been changed from outside since it was made. Any goroutine may ask.
func (p *Proof) Holds() bool {
	for number, m := range p.segments {
		if p.vault.checkSegment(number) != m.state {
			return false
		}
	}
	return true
}

// Withdraw is for damage that was found in the tree. All of its segments' blocks will be verified again.
func (p *Proof) Withdraw() {
	for _, m := range p.segments {
		p.vault.distrust(m.state)
	}
}

// FirstPage gives an extent's first block. Use it under CatchFaults.
func (p *Proof) FirstPage(e Extent) []byte { return p.block(e.place)[:] }

// File gives a read-only descriptor, which stays the Reader's, and the offset of an extent there.
func (p *Proof) File(e Extent) (fd, offset int) { return p.segments[e.segment].fd, int(e.offset) }
