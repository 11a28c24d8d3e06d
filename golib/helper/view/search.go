package view

import (
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/helper/view/fsops"
	"deltabox/golib/helper/view/kernelfs"
	"deltabox/golib/helper/view/layer"
	"deltabox/golib/helper/view/layout"
)

// Locate finds a name of the file, socket or FIFO that processes see with this inode number.
// It searches only what has been written since the tree was mounted.
func (t *Tree) Locate(inode uint64) (string, bool) {
	found := t.searchUppers(func(root int, relative string, own *unix.Stat_t) bool {
		shown, err := fsops.Stat(root, relative)                    // a copied-up file shows the number of its original
		return err == nil && shown.Ino == inode || own.Ino == inode // maps shows that before Linux 6.8
	})
	for _, name := range found {
		return name, true
	}
	return "", false
}

// LocateOpen is Locate for what stat says of an open file. It also finds a new link to a copied-up
// file, which overlayfs gives another number, unless two files look alike in all else.
func (t *Tree) LocateOpen(open *unix.Stat_t) (string, bool) {
	if name, ok := t.Locate(open.Ino); ok {
		return name, true
	}
	found := t.searchUppers(func(_ int, _ string, stat *unix.Stat_t) bool {
		return stat.Ctim == open.Ctim && stat.Mtim == open.Mtim && stat.Size == open.Size &&
			stat.Mode == open.Mode && stat.Nlink == open.Nlink
	})
	for _, name := range found {
		return name, len(found) == 1
	}
	return "", false
}

// searchUppers gives one absolute path for each non-directory of the uppers that matches.
func (t *Tree) searchUppers(matches func(root int, relative string, stat *unix.Stat_t) bool) map[uint64]string {
	overlays, giveBack, err := t.borrow()
	if err != nil {
		return nil
	}
	defer giveBack()
	found := map[uint64]string{}
	for index, mounted := range overlays {
		_ = fsops.InDir(mounted.Upper, ".", func(upper int) error {
			return fsops.Walk(upper, func(relative string, stat *unix.Stat_t) error {
				if !fsops.IsDir(stat) && !layer.IsWhiteout(stat) && matches(mounted.Root, relative, stat) {
					found[stat.Ino] = path.Join(t.base.volumes[index].path, relative)
				}
				return nil
			})
		})
	}
	return found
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
	if index < 0 {
		return false
	}
	upper, err := fsops.OpenBeneath(overlays[index].Upper, relative, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return true
	}
	defer fsops.Close(upper)
	return layer.IsCopiedUp(upper)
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
	return t.base != nil &&
		slices.ContainsFunc(t.base.mounts, func(mount layout.Mount) bool { return layout.Within(mount.Path, dir) })
}
