package filesd

import (
	"context"
	"errors"
	"math/rand/v2"
	"path"
	"strconv"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault/failpoint"
	"deltabox/golib/files/identity"
	"deltabox/golib/files/layer"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/mountfd"
)

// Swap puts the replica of a directory, if there is one, in its place. Overlayfs goes on using what it has cached, and
// forgets only what nothing holds. So a directory with something held in it stays as it is, and its other entries are swapped.
// With an error or without, each path shows what it did. The processes must be stopped.
func (t *Tree) Swap(dir string) error {
	t.replicating.Lock()
	defer t.replicating.Unlock()
	r := t.replica
	if r == nil || r.of != dir {
		return nil
	}
	defer t.discardReplica()
	index, relative := t.base.volumeOf(dir)
	return t.inVolume(index, func(l *lockedVolume) error {
		for _, name := range r.linked {
			if _, err := l.copyUp(name, 0, identity.ToWrite); err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR) {
				return err
			}
		}
		w := &swap{lockedVolume: l, top: relative}
		if err := w.readWritten(); err != nil {
			return err
		}
		if err := mountfd.Shrink(l.root); err != nil {
			return err
		}
		return w.inParent(relative, func(upper int) error { return w.entry(r.top, l.service.run.FD, r.name, upper, relative) })
	})
}

type swap struct {
	*lockedVolume
	top string
	// written has the identities of what the upper directory had under top.
	written identity.ByPath
	opened  []int // for the journal of one entry
}

func (w *swap) readWritten() error {
	w.written = identity.ByPath{}
	upper, err := fsops.OpenBeneath(w.upper, w.top, unix.O_RDONLY|unix.O_DIRECTORY)
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	shown, errShown := openPath(w.root, w.top)
	defer fsops.Close(upper, shown)
	if err := errors.Join(err, errShown); err != nil {
		return err
	}
	return identity.WalkLayer(upper, shown, func(e identity.LayerFile) error {
		w.written[path.Join(w.top, e.Path)] = w.mount.Identity(e.File)
		return nil
	})
}

// inParent copies up the directory that a path is in, and lets work change its upper part unnoticed.
func (w *swap) inParent(relative string, work func(upper int) error) error {
	if err := inParent(w.root, relative, func(dir int, _ string) error { return triggerCopyUp(dir, directory) }); err != nil {
		return err
	}
	return inParent(w.upper, relative, func(upper int, _ string) error {
		return fsops.KeepingTimes(upper, func() error { return work(upper) })
	})
}

// mergesWith reports that an entry of an upper directory lets a directory of the replica show through.
func mergesWith(c *copied, upper int, name string) (merges bool) {
	_ = fsops.InDir(upper, name, func(dir int) error { // it may be no directory
		merges = c != nil && c.own.IsDir() && !layer.IsOpaque(dir)
		return nil
	})
	return merges
}

// entry swaps what it can of one, which lies in from under a name. upper is the directory that is to have it.
func (w *swap) entry(c *copied, from int, name string, upper int, relative string) error {
	_, errAbsent := fsops.Stat(upper, path.Base(relative))
	inUpper := !errors.Is(errAbsent, unix.ENOENT)
	if inUpper && !mergesWith(c, upper, path.Base(relative)) {
		return nil
	}
	if swapped, err := w.whole(c, from, name, upper, relative, inUpper); swapped || err != nil || len(c.children) == 0 {
		return err
	}
	return fsops.InDir(from, name, func(dir int) error {
		return w.inParent(relative+"/any", func(upper int) error {
			for name, child := range c.children {
				if err := w.entry(child, dir, name, upper, relative+"/"+name); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

// whole reports false if the overlay still has the name cached.
func (w *swap) whole(c *copied, from int, name string, upper int, relative string, inUpper bool) (swapped bool, err error) {
	run, last := w.service.run.FD, path.Base(relative)
	aside := w.overlays[w.index].Trash() + "/replaced." + strconv.FormatUint(rand.Uint64(), 36)
	var journal layer.Journal
	defer func() {
		if !swapped {
			err = errors.Join(err, journal.Revert())
		}
		fsops.Close(w.opened...)
		if w.opened = nil; !swapped && err != nil {
			err = errors.Join(err, mountfd.Shrink(w.root))
			for moved, id := range w.written {
				err = errors.Join(err, w.keep(moved, id))
			}
		}
	}()
	if c.own.IsDir() {
		err = fsops.InDir(from, name, layer.MakeOpaque)
	}
	if err == nil && inUpper { // the overlay reads the mode and the owner only once
		err = errors.Join(copyAttributes(upper, last, from, name), move(upper, last, run, aside, &journal))
	}
	if err == nil {
		err = move(from, name, upper, last, &journal)
	}
	if err != nil {
		return false, err
	}
	if shown, err := statPath(w.root, relative); err != nil || shown.Inode != c.own.Inode {
		return false, err
	}
	var moved []string
	if inUpper {
		err = w.join(c, run, aside, upper, relative, &moved, &journal)
	}
	if err == nil {
		c.own, err = identity.Stat(upper, last)
	}
	if err := errors.Join(err, failpoint.Check("files-rebuild")); err != nil {
		return false, err
	}
	if relative == w.top { // the rename that follows may come within the same tick of the clock
		c.id.Changed = c.own.Changed
	}
	err = w.keepCopies(c)
	for _, name := range moved {
		err = errors.Join(err, w.keep(name, w.written[name]))
	}
	if inUpper {
		w.service.removals.Add(func() { fsops.Discard(context.Background(), run, aside) })
	}
	return true, err
}

func copyAttributes(from int, name string, to int, newName string) error {
	return fsops.InDir(from, name, func(source int) error {
		attributes, err := fsops.ReadAttributes(source)
		if err != nil {
			return err
		}
		return fsops.InDir(to, newName, attributes.Apply)
	})
}

func move(from int, name string, to int, newName string, journal *layer.Journal) error {
	if err := unix.Renameat(from, name, to, newName); err != nil {
		return fsops.PathError("move", name, err)
	}
	journal.Add(func() error { return fsops.PathError("move back", name, unix.Renameat(to, newName, from, name)) })
	return nil
}

// join moves what has been written, from a directory that was set aside, into the replica that has taken its place in upper.
func (w *swap) join(c *copied, parent int, aside string, upper int, relative string, moved *[]string, journal *layer.Journal) error {
	old, errOld := fsops.OpenDir(parent, aside)
	dir, errDir := fsops.OpenDir(upper, path.Base(relative))
	w.opened = append(w.opened, old, dir)
	if err := errors.Join(errOld, errDir); err != nil {
		return err
	}
	attributes, err := fsops.ReadAttributes(old)
	if err != nil {
		return err
	}
	journal.Add(func() error { return fsops.SetOwnTimes(old, attributes.Accessed, attributes.Modified) })
	err = fsops.Each(old, func(e *fsops.Entry) error {
		child, at := c.children[e.Name], relative+"/"+e.Name
		if mergesWith(child, old, e.Name) {
			return w.join(child, old, e.Name, dir, at, moved, journal)
		}
		stat, err := e.Stat()
		if delete(c.children, e.Name); err == nil && child != nil {
			err = fsops.RemoveAll(dir, e.Name)
		}
		if err != nil || layer.IsWhiteout(&stat) {
			return err
		}
		*moved = append(*moved, at)
		return move(old, e.Name, dir, e.Name, journal)
	})
	if err == nil {
		err = attributes.Apply(dir)
	}
	if c.id = w.written[relative]; err == nil {
		c.own, err = identity.Stat(dir, "")
	}
	return err
}

func (w *swap) keepCopies(c *copied) error {
	for _, child := range c.children {
		if err := w.keepCopies(child); err != nil {
			return err
		}
	}
	return w.mount.Keep(c.own, c.id)
}
