package filesd

import (
	"errors"
	"math/rand/v2"
	"path"
	"strconv"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/identity"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/mountfd"
)

// beforeLink looks for a copied-up file that overlayfs still caches under the inode of its original. It would look up
// a new link to that afresh, and the two names would then share no locks, watches or permissions.
func (l *lockedVolume) beforeLink(relative string) AfterCopyUp {
	shown, err := statPath(l.root, relative)
	if err != nil || shown.IsDir() || l.service.mounter.Switchable {
		return Nothing
	}
	switch own, err := statPath(l.upper, relative); {
	case err != nil || own.Inode == shown.Inode:
		return Nothing
	case l.isHeld(shown):
		return Recache
	}
	return Uncache
}

// Recache gives a file's absolute path a new inode of the overlay's. The processes must be stopped, and what they
// hold of the file must then be opened again.
func (t *Tree) Recache(name string) error {
	index, relative := t.base.volumeOf(name)
	return t.inVolume(index, func(l *lockedVolume) error {
		f, err := statPath(l.root, relative)
		if err != nil {
			return err
		}
		id, temporary, last := l.mount.Identity(f), temporaryName(), path.Base(relative)
		err = l.unnoticed(path.Dir(relative), func(dir int) error {
			if err := unix.Linkat(dir, last, dir, temporary, 0); err != nil {
				return err
			}
			// Overlayfs refuses to rename one of the two over the other.
			if err := unix.Unlinkat(dir, last, 0); err != nil {
				return errors.Join(err, unix.Unlinkat(dir, temporary, 0))
			}
			return unix.Renameat(dir, temporary, dir, last)
		})
		return errors.Join(fsops.PathError("link", name, err), l.keep(relative, id))
	})
}

func temporaryName() string { return ".deltabox-" + strconv.FormatUint(rand.Uint64(), 36) }

// Uncache makes an overlay forget the files that nothing holds.
func (t *Tree) Uncache(device uint64) error {
	index := t.volumeWith(identity.File{Device: device})
	if index < 0 {
		return nil
	}
	return t.inVolume(index, func(l *lockedVolume) error { return mountfd.Shrink(l.root) })
}

// relink makes the other names those of the copy. None is missing at any moment, and no directory seems to change.
func (l *lockedVolume) relink(first string, others []string) error {
	temporary := temporaryName()
	for _, other := range others {
		err := l.unnoticed(path.Dir(other), func(dir int) error {
			err := inParent(l.root, first, func(from int, name string) error { return unix.Linkat(from, name, dir, temporary, 0) })
			if err == nil {
				if err = unix.Renameat(dir, temporary, dir, path.Base(other)); err != nil {
					_ = unix.Unlinkat(dir, temporary, 0)
				}
			}
			return fsops.PathError("link", other, err)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// unnoticed changes the entries of a directory, and leaves its times as they were.
func (l *lockedVolume) unnoticed(relative string, change func(dir int) error) error {
	dir, err := openPath(l.root, relative)
	if err != nil {
		return err
	}
	defer fsops.Close(dir)
	f, err := identity.Stat(dir, "")
	if err != nil {
		return err
	}
	id := l.mount.Identity(f)
	return errors.Join(fsops.KeepingTimes(dir, func() error { return change(dir) }), l.keep(relative, id))
}
