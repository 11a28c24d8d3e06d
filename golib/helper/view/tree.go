package view

import (
	"errors"
	"path"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/helper/view/fsops"
	"deltabox/golib/helper/view/mountfd"
	"deltabox/golib/helper/view/overlay"
)

// shmPath is a directory of the root overlay, bound over /dev so that it is rolled back with the rest.
const shmPath = "dev/shm"

// Tree is the mounts of one view in one generation. No other tree has any of them.
type Tree struct {
	service   *Service
	base      *base
	root, shm int
	branches  []branch
	fds       []int
	ids       []uint64

	mu       sync.Mutex // guards the rest
	pins     int        // being in use counts as one
	left     bool
	overlays []*overlay.Overlay // referenced until it is left
}

// branch is a host directory's mount, and where it goes.
type branch struct {
	fd   int
	path string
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
// From a freeze until its abort, paths in the tree may not resolve.
func (t *Tree) Root() int { return t.root }

// Holds reports whether a mount, as STATX_MNT_ID numbers it, is one of those that a switch replaces.
func (t *Tree) Holds(mountID uint64) bool {
	return slices.Contains(t.ids, mountID)
}

// join puts the host directories in their places. It runs in the namespace, once the root is attached.
func (t *Tree) join() error {
	for _, b := range t.branches {
		point, err := fsops.OpenBeneath(t.root, b.path, unix.O_PATH|unix.O_DIRECTORY)
		if err != nil {
			return err
		}
		err = mountfd.Move(b.fd, point, "")
		fsops.Close(point)
		if err != nil {
			return err
		}
	}
	if t.base == nil {
		return nil
	}
	for _, name := range t.base.submounts {
		if fd, err := fsops.OpenBeneath(t.root, name[1:], unix.O_PATH); err == nil {
			if _, err := t.own(fd, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

// Pin keeps the tree's mounts alive and joined after it has been left.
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
		t.service.background.Add(func() { fsops.Close(t.fds...) })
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

// Locate finds a name of the regular file that processes see with this inode number.
// It searches only what has been written since the tree was mounted.
func (t *Tree) Locate(inode uint64) (string, bool) {
	overlays, giveBack, err := t.borrow()
	if err != nil {
		return "", false
	}
	defer giveBack()
	found := errors.New("found")
	for index, mounted := range overlays {
		var name string
		err := fsops.InDir(mounted.Upper, ".", func(upper int) error {
			return fsops.Walk(upper, func(relative string, stat *unix.Stat_t) error {
				if !fsops.IsRegular(stat) {
					return nil
				}
				// A copied-up file shows the number of its original.
				if shown, err := fsops.Stat(mounted.Root, relative); err != nil || shown.Ino != inode {
					return nil //nolint:nilerr // a path too long to use
				}
				name = relative
				return found
			})
		})
		if errors.Is(err, found) {
			return path.Join(t.base.volumes[index].path, name), true
		}
	}
	return "", false
}
