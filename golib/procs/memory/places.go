package memory

import "deltabox/golib/sys/procfs"

// place is one use of a file: as a program through a mount, or as a mapping at an address.
//
// A read-only host directory shows the same device in every tree, and maps does not name the mount. So a file that
// the last checkpoint had may have been mapped again since, through mounts that must now be kept too.
type place struct {
	device, inode, mount uint64
	start                int
}

func placeOf(m procfs.Mapping) place { return place{device: m.Device, inode: m.Inode, start: m.Start} }

// keepMounts pins the tree in which a place was first seen.
func (f *Files) keepMounts(at place) {
	if f.tree == nil || f.places[at] != nil {
		return
	}
	var tree Tree
	if f.earlier != nil && f.presentAt[at] == nil {
		tree = f.earlier.places[at]
	}
	if tree == nil && f.staying {
		return // it is on no mount of the sandbox's, or on those of a loaded checkpoint
	}
	if tree == nil {
		tree, f.fresh = f.tree, true
	}
	tree.Pin()
	f.places[at] = tree
}
