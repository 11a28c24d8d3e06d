package blocks

import (
	"math/bits"
	"sync"
)

// Extent is entries of a tree that follow each other, and whose blocks are whole pages that do so too in one segment.
type Extent struct {
	Index, Count int
	// Repeats says that the entries are all the same block.
	Repeats bool
	place
}

// Cut gives count entries from an index on.
func (e Extent) Cut(index, count int) Extent {
	if !e.Repeats {
		e.offset += uint32(index-e.Index) * BlockSize
	}
	e.Index, e.Count = index, count
	return e
}

// pages gives the pages of its segment that it takes.
func (e Extent) pages() (first, count int) {
	if e.Repeats {
		return int(e.offset / BlockSize), 1
	}
	return int(e.offset / BlockSize), e.Count
}

func appendExtent(extents []Extent, next Extent) []Extent {
	if len(extents) == 0 {
		return append(extents, next)
	}
	last := &extents[len(extents)-1]
	switch gap := int(next.offset) - int(last.offset); {
	case last.segment != next.segment || last.Index+last.Count != next.Index:
		return append(extents, next)
	case gap == last.Count*BlockSize && !last.Repeats && !next.Repeats:
	case gap == 0 && (last.Repeats || last.Count == 1) && (next.Repeats || next.Count == 1):
		last.Repeats = true
	default:
		return append(extents, next)
	}
	last.Count += next.Count
	return extents
}

const (
	// cachedLevel is that of the tables whose extents are remembered. Each covers 16 MiB, and trees share those that are alike.
	cachedLevel = 1
	maxCached   = 1 << 16
)

// extentCache has the extents under tables that were verified since token, counted from each table's first index.
type extentCache struct {
	mu      sync.Mutex // guards the rest
	token   Token
	byTable map[Ref][]Extent
	count   int
}

// extents lists those of a tree of whole pages, in order.
func (r *Reader) extents(root Ref) ([]Extent, error) {
	c := &r.vault.extents
	c.mu.Lock()
	defer c.mu.Unlock()
	if now := r.vault.Token(); now != c.token || c.count > maxCached {
		c.token, c.byTable, c.count = now, map[Ref][]Extent{}, 0
	}
	switch {
	case root.IsZero():
		return nil, nil
	case !root.table:
		return addPages(nil, table{present: 1, children: []Ref{root}}, 0)
	default:
		return r.addExtents(nil, root, levels, 0)
	}
}

func addPages(extents []Extent, t table, first int) ([]Extent, error) {
	for _, ref := range t.children {
		if ref.size != BlockSize || ref.offset%BlockSize != 0 || ref.offset >= segmentSize {
			return nil, damaged("a block is not a whole page")
		}
		extents = appendExtent(extents, Extent{Index: first + bits.TrailingZeros64(t.present), Count: 1, place: ref.place})
		t.present &= t.present - 1
	}
	return extents, nil
}

// addExtents appends those under a table, whose parent is of the level above.
func (r *Reader) addExtents(extents []Extent, ref Ref, above, first int) ([]Extent, error) {
	if above != cachedLevel+1 {
		return r.addChildren(extents, ref, above, first)
	}
	c := &r.vault.extents
	under, known := c.byTable[ref]
	if !known {
		var err error
		if under, err = r.addChildren(nil, ref, above, 0); err != nil {
			return nil, err
		}
		c.byTable[ref], c.count = under, c.count+len(under)
	}
	for _, e := range under {
		e.Index += first
		extents = appendExtent(extents, e)
	}
	return extents, nil
}

func (r *Reader) addChildren(extents []Extent, ref Ref, above, first int) ([]Extent, error) {
	t, err := r.table(ref)
	if err == nil && above != levels && t.level != above-1 {
		err = damaged("a table is at the wrong level")
	}
	if err == nil && t.level == 0 {
		return addPages(extents, t, first)
	}
	for i := 0; i < len(t.children) && err == nil; i++ {
		extents, err = r.addExtents(extents, t.children[i], t.level, first+bits.TrailingZeros64(t.present)<<(fanoutBits*t.level))
		t.present &= t.present - 1
	}
	return extents, err
}
