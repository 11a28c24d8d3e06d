package filesd

import (
	"cmp"
	"errors"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/identity"
	"deltabox/golib/sys/fsops"
)

// The helper copies a file up ahead of overlayfs, which by itself would lose three things. The copy gets a new
// change time, and a new number once the kernel forgets the original. Its other names stay with the original, since
// index=on is not open to a user namespace. And so do its mappings: see identity.Outdated.

// worthCopying is the size up to which it is cheaper to copy a file that is about to be emptied than to ask twice.
const worthCopying = 256 << 10

// lockedVolume is one volume of a borrowed tree, in which nothing else is being copied up.
type lockedVolume struct {
	*Tree
	index       int
	root, upper int
	mount       *identity.Mount
}

func (t *Tree) inVolume(index int, work func(*lockedVolume) error) error {
	overlays, giveBack, err := t.borrow()
	if err != nil {
		return err
	}
	defer giveBack()
	t.copyUps.Lock()
	defer t.copyUps.Unlock()
	return work(&lockedVolume{t, index, overlays[index].Root, overlays[index].Upper, t.shown[index]})
}

// AfterCopyUp is what must follow a copy-up.
type AfterCopyUp int

const (
	// Nothing must.
	Nothing AfterCopyUp = iota
	// Finish is a second call, with ToFinish, once the change is made.
	Finish
	// Uncache is Tree.Uncache, before a link is made and once the caller has let the file go.
	Uncache
	// Recache is Tree.Recache, before a link is made.
	Recache
)

// CopyUp prepares an open file for a change. One that is out of reach is left to the kernel, which cannot copy it up either.
func (t *Tree) CopyUp(fd int, intent identity.Intent) (next AfterCopyUp, err error) {
	f, err := identity.Stat(fd, "")
	index := t.volumeWith(f)
	if err != nil || index < 0 {
		return Nothing, err
	}
	if intent >= identity.ToChown {
		// For any other change, the shim has made this test.
		if t.shown[index].IsPlainlyNew(f) {
			return Nothing, nil
		}
		intent = identity.ToChange
	}
	if intent == identity.ToLink {
		t.noteRelinking()
	}
	name, err := os.Readlink(fsops.ProcPath(fd))
	if err != nil && f.Links > 1 && !f.IsDir() {
		return Nothing, err
	}
	if at, relative := t.base.volumeOf(name); err == nil && at == index {
		err = t.inVolume(index, func(l *lockedVolume) error {
			later, err := l.copyUp(relative, f.Inode, intent)
			if later {
				next = Finish
			} else if err == nil && intent == identity.ToLink {
				next = l.beforeLink(relative)
			}
			return err
		})
	}
	if isOutOfReach(err) || errors.Is(err, unix.ENAMETOOLONG) {
		err = nil
	}
	return next, err
}

// isOutOfReach is true of a path that has changed meanwhile, and of a file whose owner this user namespace lacks.
func isOutOfReach(err error) bool {
	return slices.ContainsFunc([]error{unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.EACCES, unix.EPERM, unix.EOVERFLOW, unix.EINVAL},
		func(reason error) bool { return errors.Is(err, reason) })
}

// copyUp takes the number that the caller saw, or zero.
func (l *lockedVolume) copyUp(relative string, inode uint64, intent identity.Intent) (later bool, err error) {
	fd, err := openPath(l.root, relative)
	if err != nil {
		return false, err
	}
	defer fsops.Close(fd)
	f, err := identity.Stat(fd, "")
	if err != nil || inode != 0 && inode != f.Inode { // it has been removed, or copied up under another name meanwhile
		return false, err
	}
	id := l.mount.Identity(f)
	showsOwnTime := id.Changed == f.Changed
	if intent != identity.ToWrite {
		id.Changed = 0
	}
	_, errUpper := statPath(l.upper, relative)
	switch {
	case f.IsDir():
		return l.copyUpDirectory(fd, relative, intent, errUpper == nil)
	case errUpper == nil && intent == identity.ToRemove && showsOwnTime:
		return false, nil
	case errUpper == nil && id.Changed == 0:
		return false, errors.Join(l.touch(relative), l.keep(relative, id))
	case errUpper == nil:
		return false, l.keep(relative, id)
	}

	others, err := l.otherNames(relative, f)
	if err != nil {
		return false, err
	}
	if l.service.mounter.Switchable { // DeltaFS does the rest by itself, now that the other names have been looked up
		return false, l.mount.Keep(f, l.mount.Identity(f))
	}
	doomed := len(others) == 0 && (intent == identity.ToRemove || intent == identity.ToTruncate && f.Size > worthCopying)
	if doomed && f.Type != unix.S_IFIFO && !l.isHeld(f) {
		return intent == identity.ToTruncate, nil
	}
	defer l.mount.Busy()()
	if err := triggerCopyUp(fd, f); err != nil {
		return false, err
	}
	err = errors.Join(l.relink(relative, others), l.keep(relative, id))
	if (intent != identity.ToRemove || len(others) > 0) && l.isHeld(f) {
		l.noteOutdated(f, append(others, relative))
	}
	return false, err
}

// touch is for a file that is about to show its own change time. The call may yet fail, and a copy-out must see that
// something has changed all the same.
func (l *lockedVolume) touch(relative string) error {
	return inParent(l.upper, relative, func(dir int, name string) error {
		stat, err := fsops.Stat(dir, name)
		if err != nil {
			return err
		}
		return fsops.SetTimes(dir, name, stat.Atim, unix.Timespec{Nsec: unix.UTIME_OMIT})
	})
}

// keep gives a file of the upper directory an identity. With no change time, it shows its own.
func (l *lockedVolume) keep(relative string, id identity.Identity) error {
	f, err := statPath(l.root, relative)
	if err != nil {
		return err
	}
	if id.Changed = cmp.Or(id.Changed, f.Changed); l.mount.IsMerged(f) {
		return l.mount.KeepMerged(f, id)
	}
	if f.IsDir() || l.service.mounter.Switchable {
		return l.mount.Keep(f, id)
	}
	own, err := statPath(l.upper, relative)
	if err != nil || own.Inode == f.Inode {
		return errors.Join(err, l.mount.Keep(f, id))
	}
	return l.mount.KeepCopy(f, own, id)
}

var directory = identity.File{Type: unix.S_IFDIR}

// triggerCopyUp makes a call for which overlayfs copies a file, and which then changes nothing and sends no inotify event.
func triggerCopyUp(fd int, f identity.File) error {
	if f.Type != unix.S_IFREG && !f.IsDir() { // only those take attributes, and a chown would clear their set-ID bits
		return fsops.PathError("copy up", ".", unix.Fchownat(fd, "", -1, -1, unix.AT_EMPTY_PATH))
	}
	if err := unix.Setxattr(fsops.ProcPath(fd), "user.deltabox.absent", []byte{0}, unix.XATTR_REPLACE); !errors.Is(err, unix.ENODATA) {
		return fsops.PathError("copy up", ".", err)
	}
	return nil
}

// otherNames gives the other names that the overlay shows a lower file under.
func (l *lockedVolume) otherNames(relative string, f identity.File) (others []string, err error) {
	if f.Links == 1 {
		return nil, nil
	}
	s := l.service
	for _, dir := range l.base.lowers(l.index, l.volumes[l.index].Layers) {
		var original identity.File
		err = fsops.InDir(s.run.FD, dir+"/.", func(top int) (err error) {
			original, err = statPath(top, relative)
			return err
		})
		if errors.Is(err, unix.ENOENT) {
			continue
		}
		if err == nil {
			others, err = s.links.namesOf(s.run.FD, dir, original.Inode)
		}
		if err != nil {
			return nil, err
		}
		return slices.DeleteFunc(slices.Clone(others), func(name string) bool {
			other, err := statPath(l.root, name)
			return name == relative || err != nil || other.Inode != f.Inode
		}), nil
	}
	return nil, err
}

// isHeld reports whether one of the tree's processes has a lower file open or mapped.
// Trying a write lease would be quicker, but while it lasts, other sandboxes' opens with O_NONBLOCK fail.
func (l *lockedVolume) isHeld(f identity.File) bool {
	users := l.users.Load()
	return users != nil && f.Type == unix.S_IFREG && (*users).Holds(l.Root(), f)
}

func (l *lockedVolume) noteOutdated(f identity.File, names []string) {
	for i, name := range names {
		names[i] = path.Join(l.base.volumes[l.index].path, name)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outdated = append(l.outdated, identity.Outdated{File: f, Paths: names})
}
