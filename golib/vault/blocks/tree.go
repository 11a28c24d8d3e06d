package blocks

import (
	"encoding/binary"
	"math/bits"
)

// A tree is a sparse array of Refs. Its tables are blocks like any other, so two trees share whatever is
// alike in them, and neither needs the other: reading one costs the same however it came about.
const (
	fanoutBits = 6
	fanout     = 1 << fanoutBits
	levels     = 9 // enough for every page of a 64-bit file
	tableHead  = 9 // its level, and a bit for each child that it has
)

type table struct {
	level    int
	present  uint64
	children []Ref
}

func (t *table) encode() []byte {
	data := append(make([]byte, 0, tableHead+refSize*len(t.children)), byte(t.level))
	data = binary.LittleEndian.AppendUint64(data, t.present)
	for _, child := range t.children {
		data = child.appendTo(data)
	}
	return data
}

func (r *Reader) table(ref Ref) (table, error) {
	data, err := r.Block(ref)
	if err != nil {
		return table{}, err
	}
	if !ref.table || len(data) <= tableHead || data[0] >= levels ||
		len(data) != tableHead+refSize*bits.OnesCount64(binary.LittleEndian.Uint64(data[1:])) {
		return table{}, damaged("a table is malformed")
	}
	t := table{level: int(data[0]), present: binary.LittleEndian.Uint64(data[1:]), children: make([]Ref, 0, len(data)/refSize)}
	for data = data[tableHead:]; len(data) > 0; data = data[refSize:] {
		t.children = append(t.children, parseRef(data))
	}
	return t, nil
}

// Tree is a tree in the making.
type Tree struct {
	writer *Writer
	open   [levels]table
	last   int64
	read   [levels]readTable
}

// NewTree starts one.
func (w *Writer) NewTree() *Tree { return &Tree{writer: w} }

// Put stores a block at an index above the earlier ones.
func (t *Tree) Put(index int64, data []byte) error {
	ref, err := t.writer.Put(data)
	if err != nil {
		return err
	}
	return t.Add(index, ref)
}

// Add places a block or a tree at an index above the earlier ones.
func (t *Tree) Add(index int64, ref Ref) error { return t.addAt(0, index, ref) }

// addAt places a child in a table of any level. index is the last that the child covers.
func (t *Tree) addAt(level int, index int64, ref Ref) error {
	if err := t.closeBelow(levelsApart(index, t.last)); err != nil {
		return err
	}
	t.last = index
	t.place(level, ref)
	return nil
}

// levelsApart is the level of the lowest table that covers both indexes.
func levelsApart(a, b int64) int { return max(bits.Len64(uint64(a^b))-1, 0) / fanoutBits }

func (t *Tree) place(level int, ref Ref) {
	open := &t.open[level]
	open.level, open.children = level, append(open.children, ref)
	open.present |= 1 << (t.last >> (fanoutBits * level) % fanout)
}

func (t *Tree) closeBelow(level int) error {
	for below := range level {
		if open := &t.open[below]; len(open.children) > 0 {
			ref, err := t.writer.put(open.encode(), true)
			if err != nil {
				return err
			}
			open.present, open.children = 0, open.children[:0]
			t.place(below+1, ref)
		}
	}
	return nil
}

// Finish gives the root. A lone block at index 0 is its own.
func (t *Tree) Finish() (Ref, error) {
	top := levelsApart(t.last, 0)
	if err := t.closeBelow(top); err != nil || len(t.open[top].children) == 0 {
		return Ref{}, err
	}
	if first := t.open[top].children[0]; t.last == 0 && !first.table {
		return first, nil
	}
	return t.writer.put(t.open[top].encode(), true)
}

// Each passes on a tree's entries, in order.
func (r *Reader) Each(root Ref, each func(index int64, ref Ref) error) error {
	switch {
	case root.IsZero():
		return nil
	case !root.table:
		return each(0, root)
	default:
		return r.each(root, levels, 0, each)
	}
}

func (r *Reader) each(ref Ref, above int, prefix int64, each func(int64, Ref) error) error {
	t, err := r.table(ref)
	if err == nil && above != levels && t.level != above-1 {
		err = damaged("a table is at the wrong level")
	}
	for i := 0; i < len(t.children) && err == nil; i++ {
		index := prefix*fanout + int64(bits.TrailingZeros64(t.present))
		if t.present &= t.present - 1; t.level == 0 {
			err = each(index, t.children[i])
		} else {
			err = r.each(t.children[i], t.level, index, each)
		}
	}
	return err
}

// visit meets every block that a root leads to, through trees within trees too. enter says whether to look inside.
func (r *Reader) visit(root Ref, enter func(Ref) bool) error {
	if root.IsZero() || !enter(root) || !root.table {
		return nil
	}
	t, err := r.table(root)
	for i := 0; i < len(t.children) && err == nil; i++ {
		err = r.visit(t.children[i], enter)
	}
	return err
}
