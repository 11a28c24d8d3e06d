package layer

import (
	"slices"

	"deltabox/golib/sys/fsops"
)

// entrySize is what a name costs besides its blocks, so that empty files are not free.
const entrySize = 256

// VisibleSize adds up what an overlay would show of a directory. Its top part may be in use:
// whatever goes away meanwhile is left out.
func VisibleSize(d Dir) int64 { return visibleSize(d, map[uint64]bool{}) }

func visibleSize(d Dir, linked map[uint64]bool) (bytes int64) {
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
		if bytes += entrySize; !linked[entry.Stat.Ino] {
			bytes += entry.Stat.Blocks * 512
		}
		if fsops.IsDir(&entry.Stat) {
			child, _ := d.Child(name)
			bytes += visibleSize(child, linked)
			child.Close()
		} else if entry.Stat.Nlink > 1 {
			linked[entry.Stat.Ino] = true
		}
	}
	return bytes
}
