package view

import (
	"errors"
	"math/rand/v2"
	"path"
	"strconv"

	"golang.org/x/sys/unix"

	"deltabox/golib/helper/identity"
	"deltabox/golib/helper/view/fsops"
	"deltabox/golib/helper/view/mountfd"
)

func (l *lifting) isCachedAsOriginal(relative string) bool {
	shown, errShown := statPath(l.root, relative)
	own, errOwn := statPath(l.upper, relative)
	return !l.service.yard.Switchable && errShown == nil && errOwn == nil && !own.IsDir() && shown.Inode != own.Inode
}

// Uncache makes an overlay forget the files that nothing holds. It caches a copied-up file under the inode of its
// original, but would look up a new link to it afresh. The two names would then share no locks and no mode.
func (t *Tree) Uncache(device uint64) error {
	index := t.volumeWith(identity.File{Device: device})
	if index < 0 {
		return nil
	}
	return t.inVolume(index, func(l *lifting) error { return mountfd.Shrink(l.root) })
}

// relink makes the other names those of the copy. None is missing at any moment, and no directory seems to change.
func (l *lifting) relink(first string, others []string) error {
	spare := ".deltabox-" + strconv.FormatUint(rand.Uint64(), 36)
	for _, other := range others {
		err := l.unnoticed(path.Dir(other), func(dir int) error {
			err := inParent(l.root, first, func(from int, name string) error { return unix.Linkat(from, name, dir, spare, 0) })
			if err == nil {
				if err = unix.Renameat(dir, spare, dir, path.Base(other)); err != nil {
					_ = unix.Unlinkat(dir, spare, 0)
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
func (l *lifting) unnoticed(relative string, change func(dir int) error) error {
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
