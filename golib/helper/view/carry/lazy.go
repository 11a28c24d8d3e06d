package carry

import (
	"slices"

	"deltabox/golib/helper/view/fsops"
	"deltabox/golib/helper/view/layer"
)

// DeltaFS keeps inode numbers by itself, and hard links for the names that it has looked up. So nothing is held,
// and a group of links stays in its layer until one of them changes.

// Untouched gives the groups that a new layer has left as they were. A change to one name brings all into the layer.
func Untouched(stack layer.Dir, groups [][]string) [][]string {
	return slices.DeleteFunc(slices.Clone(groups), func(names []string) bool {
		var entry *layer.Entry
		_ = stack.InParent(names[0], func(parent layer.Dir, name string) (err error) {
			entry, err = parent.Visible(name)
			return err
		})
		return entry == nil || entry.Layer == 0
	})
}

// isLinked looks the names up, and reports whether they are one file.
func isLinked(root int, names []string) bool {
	first, err := fsops.Stat(root, names[0])
	return err == nil && !slices.ContainsFunc(names[1:], func(name string) bool {
		other, err := fsops.Stat(root, name)
		return err != nil || other.Ino != first.Ino
	})
}
