package filesd

import (
	"io/fs"
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/identity"
	"deltabox/golib/files/kernelfs"
	"deltabox/golib/files/layer"
	"deltabox/golib/files/layout"
	"deltabox/golib/sys/fsops"
)

// Locate finds a name of the file, socket or FIFO that stat or maps shows with this inode number.
// It searches only what has been written since the tree was mounted, in the volume of a name that the file has had.
func (t *Tree) Locate(inode uint64, former string) (name string, found bool) {
	overlays, giveBack, err := t.borrow()
	if err != nil {
		return "", false
	}
	defer giveBack()
	if t.base == nil {
		return "", false
	}
	home, _ := t.base.volumeOf(former) // no link leads out of a volume
	t.mu.Lock()
	lastIndex, last := t.base.volumeOf(t.locatedBefore[inode])
	t.mu.Unlock()
	defer func() {
		if found {
			t.noteLocated(inode, name)
		}
	}()
	for index, mounted := range overlays {
		if home >= 0 && index != home {
			continue
		}
		// The kernel shows a copied-up file by its own number in some places, and by its original's in others.
		wanted := t.shown[index].Identity(identity.File{Inode: inode}).Number
		if index == lastIndex {
			own, errOwn := statPath(mounted.Upper, last)
			shown, errShown := statPath(mounted.Root, last)
			if errOwn == nil && errShown == nil && !own.IsDir() && (own.Inode == inode || t.shown[index].Identity(shown).Number == wanted) {
				return path.Join(t.base.volumes[index].path, last), true
			}
		}
		_ = fsops.InDir(mounted.Upper, ".", func(upper int) error {
			return identity.WalkLayer(upper, mounted.Root, func(e identity.LayerFile) error {
				if found = !e.IsDir() && (e.Own == inode || t.shown[index].Identity(e.File).Number == wanted); !found {
					return nil
				}
				name = path.Join(t.base.volumes[index].path, e.Path)
				return fs.SkipAll
			})
		})
		if found {
			break
		}
	}
	return name, found
}

func (t *Tree) noteLocated(inode uint64, name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.located == nil {
		t.located = map[uint64]string{}
	}
	t.located[inode] = name
}

// takeLocated gives the absolute paths that Locate has found since the last call. It tries those first until the next.
func (t *Tree) takeLocated() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.located, t.locatedBefore = nil, t.located
	return slices.Collect(maps.Values(t.locatedBefore))
}

// IsLower reports whether a directory of a writable volume has a part in a lower layer.
// Its path is absolute, and has no link in it.
func (t *Tree) IsLower(dir string) bool {
	overlays, giveBack, err := t.borrow()
	if err != nil {
		return false
	}
	defer giveBack()
	if t.base == nil || isKernelPath(dir) {
		return false
	}
	index, relative := t.base.volumeOf(dir)
	return index >= 0 && isLower(overlays[index].Upper, relative)
}

func isLower(upper int, relative string) bool {
	dir, err := fsops.OpenBeneath(upper, relative, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return true
	}
	defer fsops.Close(dir)
	return layer.IsCopiedUp(dir)
}

func isKernelPath(name string) bool {
	return !layout.Within(name, "/"+shmPath) &&
		slices.ContainsFunc(kernelfs.Names[:], func(top string) bool { return layout.Within(name, "/"+top) })
}

// HasMountIn reports a mount point at or under an absolute path that has no link in it. The kernel guards
// only those of the caller's own namespace, so it would let the helper move or remove a sandbox's.
func (t *Tree) HasMountIn(dir string) bool {
	for _, name := range append(kernelfs.Names[:], shmPath) {
		if layout.Within("/"+name, dir) {
			return true
		}
	}
	return t.base != nil && (t.base.given.hasPointIn(dir) ||
		slices.ContainsFunc(t.base.mounts, func(mount layout.Mount) bool { return layout.Within(mount.Path, dir) }))
}
