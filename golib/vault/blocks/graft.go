package blocks

import "math/bits"

// readTable is a table of an older tree, as last read at its depth.
type readTable struct {
	ref Ref
	table
}

// Keep adds the entries that another tree has from index from up to to, above the earlier ones. It takes over whole
// the tables that lie between, so it costs the same however many entries those hold.
func (t *Tree) Keep(old Ref, from, to int64) error {
	switch {
	case old.IsZero() || from >= to:
		return nil
	case old.table:
		return t.keep(old, 0, 0, from, to)
	case from == 0:
		return t.Add(0, old)
	default:
		return nil
	}
}

func (t *Tree) keep(ref Ref, depth int, prefix, from, to int64) error {
	if t.read[depth].ref != ref {
		read, err := t.writer.table(ref)
		if err != nil {
			return err
		}
		if depth > 0 && read.level != t.read[depth-1].level-1 {
			return damaged("a table is at the wrong level")
		}
		t.read[depth] = readTable{ref, read}
	}
	old := t.read[depth].table
	shift := fanoutBits * old.level
	for _, child := range old.children {
		index := prefix*fanout + int64(bits.TrailingZeros64(old.present))
		old.present &= old.present - 1
		var err error
		switch first, end := index<<shift, (index+1)<<shift; {
		case end <= from:
		case first >= to:
			return nil
		case from <= first && end <= to && (first > 0 || old.level == 0): // Finish finds the top by the last index
			err = t.addAt(old.level, end-1, child)
		default:
			err = t.keep(child, depth+1, index, from, to)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
