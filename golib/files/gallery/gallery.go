// Package gallery keeps the mounts of old trees at their paths, where no process can reach them.
//
// Templates go on mapping files of old trees. The kernel names such a file by climbing from its mount to
// the top of the namespace, and an unmounted mount has nothing to climb: /usr/bin/python3 would become
// /bin/python3. So a namespace's root is a pile of mounts, each on the root of the one below, which adds
// nothing to a path. At the bottom is the floor. On it lie shelves, each with the host directories of one
// old tree. On top is the live root.
package gallery

import (
	"context"
	"errors"
	"sync"

	"deltabox/golib/fault"
	"deltabox/golib/log"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/mountfd"
	"deltabox/golib/sys/threads"
	"deltabox/golib/sys/undo"
)

// aside is a directory of the floor, where the live root waits while a shelf goes in under it.
const aside = "proc"

// Mount is a mount and its relative path. The floor must have that directory.
type Mount struct {
	FD   int
	Path string
}

// Gallery is the pile of one mount namespace.
type Gallery struct {
	workers   *threads.Pool
	namespace int

	mu     sync.Mutex // guards the rest
	pile   []int      // the floor, then the shelves. The kernel takes none out of the middle, so they are used again.
	vacant []int
	users  int
}

// New takes over the descriptors of a namespace and its floor.
func New(workers *threads.Pool, namespace, floor int) *Gallery {
	return &Gallery{workers: workers, namespace: namespace, pile: []int{floor}, users: 1}
}

// Run does work inside the namespace, which is then at rest.
func (g *Gallery) Run(work func() error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.workers.In(g.namespace, work)
}

// Shelve moves mounts to a shelf, from their paths under a root. It must be called from Run, while no
// process runs on the live root. What it gives unmounts them, and must not be called from Run.
func (g *Gallery) Shelve(live, from int, mounts []Mount) (func(), error) {
	if len(g.vacant) == 0 {
		if err := g.addShelf(live); err != nil {
			return nil, err
		}
	}
	shelf := g.vacant[len(g.vacant)-1]
	var back undo.Stack
	defer back.Run()
	for _, mount := range mounts {
		if err := mountfd.Move(mount.FD, shelf, mount.Path); err != nil {
			return nil, err
		}
		back.Add(func() {
			log.Failure(context.Background(), "move old mounts back", mountfd.Move(mount.FD, from, mount.Path))
		})
	}
	back.Keep()
	g.vacant = g.vacant[:len(g.vacant)-1]
	g.users++
	return func() { g.clear(shelf, mounts) }, nil
}

func (g *Gallery) addShelf(live int) error {
	floor := g.pile[0]
	shelf, err := mountfd.Clone(floor, "")
	if err != nil {
		return err
	}
	if err = mountfd.Move(live, floor, aside); err == nil {
		// Whatever is mounted on the floor's root lands on top of the pile.
		if err = mountfd.Move(shelf, floor, ""); err == nil {
			g.pile, g.vacant = append(g.pile, shelf), append(g.vacant, shelf)
			shelf = -1
		}
		err = errors.Join(err, mountfd.Move(live, floor, ""))
	}
	fsops.Close(shelf)
	return err
}

func (g *Gallery) clear(shelf int, mounts []Mount) {
	defer g.Release()
	if !g.IsShared() {
		return // they go with the namespace
	}
	// An unmount waits for the kernel's grace period. Do not make a switch wait with it.
	err := g.workers.In(g.namespace, func() (err error) {
		for _, mount := range mounts {
			err = errors.Join(err, mountfd.Detach(mount.FD))
		}
		return err
	})
	if err == nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.vacant = append(g.vacant, shelf)
	} else if !fault.Is(err, fault.SandboxClosed) {
		log.Failure(context.Background(), "unmount old mounts", err)
	}
}

// IsShared reports that the namespace will outlive the caller's use of it.
func (g *Gallery) IsShared() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.users > 1
}

// Release lets the namespace go, once every shelf is clear.
func (g *Gallery) Release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.users--; g.users == 0 {
		fsops.Close(g.pile...)
		fsops.Close(g.namespace)
	}
}
