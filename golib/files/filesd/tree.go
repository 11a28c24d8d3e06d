package filesd

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/identity"
	"deltabox/golib/files/layout"
	"deltabox/golib/files/oldmounts"
	"deltabox/golib/files/overlay"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/mountfd"
)

// shmPath is a directory of the root overlay, bound over /dev so that it is rolled back with the rest.
const shmPath = "dev/shm"

// Tree is the mounts of one view in one generation. No other tree has any of them.
type Tree struct {
	service    *Service
	base       *base
	volumes    []filesrpc.Volume
	root, shm  int
	hostMounts []oldmounts.Mount // the host directories, parents first
	given      []givenMount
	fds        []int
	ids        []uint64
	shown      []*identity.Mount // of the overlays first
	users      atomic.Pointer[Users]
	relinked   atomic.Int32 // how many more scans must look at everything
	copyUps    sync.Mutex   // held while a volume is changed: see inVolume

	replicating sync.Mutex // taken before copyUps
	replica     *replica

	mu                     sync.Mutex // guards the rest
	pins                   int        // being in use counts as one
	left                   bool
	dropOld                func()
	overlays               []*overlay.Overlay // referenced until it is left
	located, locatedBefore map[uint64]string  // by the number that was asked for
	outdated               []identity.Outdated
}

// own takes over a new mount.
func (t *Tree) own(fd int, err error) (int, error) {
	if err != nil {
		return -1, err
	}
	id, err := mountfd.ID(fd)
	t.fds, t.ids = append(t.fds, fd), append(t.ids, id)
	return fd, err
}

// Root is the root directory, opened with O_PATH. It is valid while the tree is present or pinned.
// From a seal until its abort, paths in the tree may not resolve.
func (t *Tree) Root() int { return t.root }

// Holds reports whether a mount, as STATX_MNT_ID numbers it, is one of those that a switch replaces.
func (t *Tree) Holds(mountID uint64) bool {
	return slices.Contains(t.ids, mountID)
}

// FromHost reports whether the host could change the file at a path.
func (t *Tree) FromHost(path string) bool { return t.base.fromHost(path) }

// InMount reports a path in one of the mounts that the user gave.
func (t *Tree) InMount(path string) bool { return t.base != nil && t.base.given.has(path) }

// OnImage reports whether the root is a container image.
func (t *Tree) OnImage() bool { return t.base != nil && t.base.image != nil }

// join puts the host directories in their places. It runs in the namespace, once the root is attached.
func (t *Tree) join() error {
	for _, b := range t.hostMounts {
		if err := mountOn(b.FD, t.root, b.Path); err != nil {
			return err
		}
	}
	if t.base == nil {
		return nil
	}
	return errors.Join(t.ownSubmounts(t.root, t.base.submounts), t.joinGiven())
}

// mountOn follows no link.
func mountOn(mount, dir int, relative string) error {
	point, err := fsops.OpenBeneath(dir, relative, unix.O_PATH)
	if err != nil {
		return err
	}
	defer fsops.Close(point)
	return mountfd.Move(mount, point, "")
}

// ownSubmounts takes in those that have come along with a mount of the host's, by their paths from a directory.
func (t *Tree) ownSubmounts(dir int, paths []string) error {
	for _, name := range paths {
		if fd, err := fsops.OpenBeneath(dir, "./"+name, unix.O_PATH); err == nil {
			if _, err := t.own(fd, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

// outermost gives the mounts that lie directly on the root overlay.
func (t *Tree) outermost() []oldmounts.Mount {
	mounts := []oldmounts.Mount{{FD: t.shm, Path: shmPath}}
	for _, b := range t.hostMounts {
		if !slices.ContainsFunc(mounts, func(outer oldmounts.Mount) bool { return layout.Within(b.Path, outer.Path) }) {
			mounts = append(mounts, b)
		}
	}
	return mounts
}

// setReadOnly runs in the namespace. alone says that /dev, /proc and /sys have moved out.
func (t *Tree) setReadOnly(alone bool) error {
	if t.base == nil {
		return nil
	}
	if alone {
		return mountfd.SetReadOnly(t.root, unix.AT_RECURSIVE)
	}
	err := mountfd.SetReadOnly(t.root, 0)
	for _, mount := range t.outermost() {
		err = errors.Join(err, mountfd.SetReadOnly(mount.FD, unix.AT_RECURSIVE))
	}
	return err
}

// detach runs in the namespace. The root overlay need not be kept mounted: its paths are whole without that.
func (t *Tree) detach(namespace *oldmounts.Namespace, live int) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.pins > 1 && t.base != nil {
		t.forbidReuse()
		// Only names depend on this, so a failure is not worth that of the switch.
		var err error
		t.dropOld, err = namespace.Keep(live, t.root, t.outermost())
		warn("keep old mounts at their paths", err)
	}
	return mountfd.Detach(t.root)
}

// forbidReuse keeps the overlays from being used again, where something may still reach them through this tree.
func (t *Tree) forbidReuse() {
	for _, mounted := range t.overlays {
		mounted.ForbidReuse()
	}
}

// quiesce reports that nobody but its one borrower has the tree, and that nothing can write through it.
// It runs in the namespace.
func (t *Tree) quiesce() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.pins == 1 && t.setReadOnly(false) == nil
}

// Pin keeps the tree's files at their paths after it has been left. It must come before that.
func (t *Tree) Pin() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pins++
}

// Unpin undoes one Pin.
func (t *Tree) Unpin() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.pins--; t.pins == 0 {
		dropOld := t.dropOld
		t.service.background.Add(func() {
			if dropOld != nil {
				dropOld()
			}
			for _, mount := range t.shown {
				mount.Release()
			}
			fsops.Close(t.fds...)
		})
	}
}

// borrow pins a tree that is still in use, and its overlays with it.
func (t *Tree) borrow() (overlays []*overlay.Overlay, giveBack func(), err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.left {
		return nil, nil, errViewClosed
	}
	t.pins++
	for _, mounted := range t.overlays {
		mounted.Retain()
	}
	return t.overlays, t.release, nil
}

func (t *Tree) release() {
	// In this order the last mount of an overlay, whose end is slow, goes in the background.
	t.Unpin()
	for _, mounted := range t.overlays {
		mounted.Release()
	}
}

// leave ends the tree's use. Only pins keep it from then on.
func (t *Tree) leave() {
	t.mu.Lock()
	again := t.left
	t.left = true
	t.mu.Unlock()
	if !again {
		t.release()
	}
}
