package filesd

import (
	"errors"
	"io/fs"
	"path"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/identity"
	"deltabox/golib/sys/fsops"
)

// copyUpDirectory has a merged directory show its own change time, from before a change until after it.
func (l *lockedVolume) copyUpDirectory(fd int, relative string, intent identity.Intent, inUpper bool) (later bool, err error) {
	f, err := identity.Stat(fd, "")
	if err != nil {
		return false, err
	}
	id, merged := l.mount.Identity(f), l.mount.IsMerged(f)
	changes := intent == identity.ToChange || intent == identity.ToMove
	if !inUpper {
		err = triggerCopyUp(fd, f)
	} else if changes {
		err = l.touch(relative)
	}
	if err == nil {
		f, err = identity.Stat(fd, "")
	}
	switch {
	case err != nil:
		return false, err
	case changes:
		id.Changed = f.Changed
		return merged, l.mount.Keep(f, id)
	case intent == identity.ToFinish || merged:
		return false, l.mount.KeepMerged(f, id)
	}
	return false, l.mount.Keep(f, id)
}

// Backdate has a directory go on showing the change time that it had before it was listed. Overlayfs then removes
// its mark of a directory with copied-up entries, if there are none left, and tar would take that for a change.
func (t *Tree) Backdate(fd int, changed int64) error {
	f, err := identity.Stat(fd, "")
	index := t.volumeWith(f)
	if err != nil || index < 0 || t.shown[index].IsMerged(f) {
		return err
	}
	id := t.shown[index].Identity(f)
	id.Changed = changed
	return t.shown[index].Keep(f, id)
}

// under gives work the identities of a directory, by its absolute path, and of all under it but the
// contents of directories that only the upper one has.
func (t *Tree) under(dir string, work func(l *lockedVolume, identities identity.ByPath) error) error {
	index, top := t.base.volumeOf(dir)
	if index < 0 {
		return fsops.PathError("change", dir, unix.EROFS)
	}
	return t.inVolume(index, func(l *lockedVolume) error {
		fd, err := fsops.OpenBeneath(l.root, top, unix.O_RDONLY|unix.O_DIRECTORY)
		if err != nil {
			return err
		}
		defer fsops.Close(fd)
		identities := identity.ByPath{}
		err = identity.WalkLayer(fd, fd, func(e identity.LayerFile) error {
			relative := path.Join(top, e.Path)
			if identities[relative] = l.mount.Identity(e.File); e.IsDir() && relative != top && !isLower(l.upper, relative) {
				return fs.SkipDir
			}
			return nil
		})
		if err != nil {
			return err
		}
		return work(l, identities)
	})
}

// Remake copies up all that is under a directory, and then runs a change that may move those files and replace the
// directories with like ones. Each path shows afterwards what it did before, but for the change time of the directory
// itself, which may be moved within the same tick of the clock. The processes must be stopped.
func (t *Tree) Remake(dir string, change func() error) error {
	return t.under(dir, func(l *lockedVolume, identities identity.ByPath) (err error) {
		for relative := range identities {
			if _, err := l.copyUp(relative, 0, identity.ToWrite); err != nil {
				return err
			}
		}
		err = change()
		_, top := t.base.volumeOf(dir)
		for relative, id := range identities {
			if relative == top && err == nil {
				id.Changed = 0
			}
			err = errors.Join(err, l.keep(relative, id))
		}
		return err
	})
}
