package layer

import (
	"slices"

	"deltabox/golib/sys/fsops"
)

// entrySize is what a name costs besides its blocks, so that empty files are not free.
const entrySize = 256

// VisibleSize adds up what an overlay would show of a directory. Its top part may be in use:
// whatever goes away meanwhile is left out.
func VisibleSize(d Dir) int64 {
	bytes, entries := Visible(d)
	return bytes + entries*entrySize
}

// Visible is VisibleSize, with the blocks and the entries apart.
func Visible(d Dir) (bytes, entries int64) { return visible(d, map[uint64]bool{}) }

func visible(d Dir, linked map[uint64]bool) (bytes, entries int64) {
	var names []string
	for _, part := range d {
		// Another reader may have the descriptor's position.
		_ = fsops.InDir(part.FD, ".", func(own int) error {
			found, err := fsops.Names(own)
			names = append(names, found...)
			return err
		})
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		entry, _ := d.Visible(name)
		if entry == nil {
			continue
		}
		if entries++; !linked[entry.Stat.Ino] {
			bytes += entry.Stat.Blocks * 512
		}
		if fsops.IsDir(&entry.Stat) {
			child, _ := d.Child(name)
			innerBytes, innerEntries := visible(child, linked)
			bytes, entries = bytes+innerBytes, entries+innerEntries
			child.Close()
		} else if entry.Stat.Nlink > 1 {
			linked[entry.Stat.Ino] = true
		}
	}
	return bytes, entries
}
