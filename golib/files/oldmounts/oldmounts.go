// Package oldmounts keeps the mounts of old views at their paths, where no process can reach them.
//
// Templates go on mapping files of old views. The kernel names such a file by climbing from its mount to
// the top of the namespace, and an unmounted mount has nothing to climb: /usr/bin/python3 would become
// /bin/python3. So a namespace has several roots, each mounted on the root of the one below, which adds
// nothing to a path. The lowest is the namespace's first root. The old roots come next: bind mounts of it, each of which
// holds the host directories of one old view. On top is the live root.
package oldmounts

import (
	"context"
	"errors"
	"slices"
	"sync"

	"deltabox/golib/fault"
	"deltabox/golib/files/layout"
	"deltabox/golib/log"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/mountfd"
	"deltabox/golib/sys/threads"
	"deltabox/golib/sys/undo"
)

// aside is a directory of the first root, where the live root waits while an old root goes in under it.
const aside = "proc"

// Mount is a mount and its relative path. The first root must have that directory, unless the mount is Given.
type Mount struct {
	FD   int
	Path string
	// Given mounts have paths of the user's choice, so one sandbox may have a file where another has a directory.
	Given, IsFile bool
}

// Namespace is a mount namespace and its roots.
type Namespace struct {
	workers   *threads.Pool
	namespace int

	mu     sync.Mutex // guards the rest
	roots  []int      // the first, then the old roots. The kernel takes none out of the middle, so they are used again.
	vacant []int
	users  int
}

// New takes over the descriptors of a namespace and its first root.
func New(workers *threads.Pool, namespace, first int) *Namespace {
	return &Namespace{workers: workers, namespace: namespace, roots: []int{first}, users: 1}
}

// Run does work inside the namespace, which is then at rest.
func (n *Namespace) Run(work func() error) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.workers.In(n.namespace, work)
}

// Keep moves mounts to an old root, from their paths under a root. It must be called from Run, while no
// process runs on the live root. What it gives unmounts them, and must not be called from Run.
func (n *Namespace) Keep(live, from int, mounts []Mount) (func(), error) {
	if len(n.vacant) == 0 {
		if err := n.addOldRoot(live, mounts); err != nil {
			return nil, err
		}
	}
	oldRoot := n.vacant[len(n.vacant)-1]
	var back undo.Stack
	defer back.Run()
	for _, mount := range mounts {
		if err := mountfd.Move(mount.FD, oldRoot, mount.Path); err != nil {
			return nil, err
		}
		back.Add(func() {
			log.Failure(context.Background(), "move old mounts back", mountfd.Move(mount.FD, from, mount.Path))
		})
	}
	back.Keep()
	n.vacant = n.vacant[:len(n.vacant)-1]
	n.users++
	return func() { n.clear(oldRoot, mounts) }, nil
}

// newOldRoot has the mount points, which are the same for all the views of a namespace.
func (n *Namespace) newOldRoot(mounts []Mount) (int, error) {
	if !slices.ContainsFunc(mounts, func(mount Mount) bool { return mount.Given }) {
		return mountfd.Bind(n.roots[0], "")
	}
	root, err := mountfd.New("tmpfs", mountfd.Inert, "mode", "755")
	if err != nil {
		return -1, err
	}
	for _, mount := range mounts {
		if mount.IsFile {
			err = errors.Join(err, layout.WriteFile(root, mount.Path, nil))
		} else {
			err = errors.Join(err, layout.MakeDir(root, mount.Path))
		}
	}
	if err = errors.Join(err, mountfd.SetReadOnly(root, 0)); err != nil {
		fsops.Close(root)
		return -1, err
	}
	return root, nil
}

func (n *Namespace) addOldRoot(live int, mounts []Mount) error {
	first := n.roots[0]
	oldRoot, err := n.newOldRoot(mounts)
	if err != nil {
		return err
	}
	if err = mountfd.Move(live, first, aside); err == nil {
		// Whatever is mounted on the first root lands on top of them all.
		if err = mountfd.Move(oldRoot, first, ""); err == nil {
			n.roots, n.vacant = append(n.roots, oldRoot), append(n.vacant, oldRoot)
			oldRoot = -1
		}
		err = errors.Join(err, mountfd.Move(live, first, ""))
	}
	fsops.Close(oldRoot)
	return err
}

func (n *Namespace) clear(oldRoot int, mounts []Mount) {
	defer n.Release()
	if !n.IsShared() {
		return // they go with the namespace
	}
	// An unmount waits for the kernel's grace period. Do not make a switch wait with it.
	err := n.workers.In(n.namespace, func() (err error) {
		for _, mount := range mounts {
			err = errors.Join(err, mountfd.Detach(mount.FD))
		}
		return err
	})
	if err == nil {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.vacant = append(n.vacant, oldRoot)
	} else if !fault.Is(err, fault.SandboxClosed) {
		log.Failure(context.Background(), "unmount old mounts", err)
	}
}

// IsShared reports that the namespace will outlive the caller's use of it.
func (n *Namespace) IsShared() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.users > 1
}

// Release lets the namespace go, once every old root is clear.
func (n *Namespace) Release() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.users--; n.users == 0 {
		fsops.Close(n.roots...)
		fsops.Close(n.namespace)
	}
}
