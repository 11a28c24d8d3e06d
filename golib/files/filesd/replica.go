package filesd

import (
	"context"
	"errors"
	"math/rand/v2"
	"path"
	"runtime"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/files/identity"
	"deltabox/golib/files/layer"
	"deltabox/golib/sys/fsops"
)

// A directory can be renamed only once the upper one has all of it. What the lower layers have never changes, so that is
// copied while the sandbox runs, and without the overlay. The pause then has only to put the replica in place.

const (
	// worthReplicating is the number of entries from which that is worth the overlay's cache of names.
	worthReplicating = 200
	// batchSize is how many entries one thread takes at a time.
	batchSize = 256
)

// replica is a copy of what the lower layers show of a directory.
type replica struct {
	of   string // the absolute path
	name string // in the run directory
	top  *copied
	// linked are the paths in the volume of files with several names. They are left to an ordinary copy-up.
	linked []string
}

// copied is an entry of a replica.
type copied struct {
	own      identity.File
	id       identity.Identity
	children map[string]*copied
}

// Replicate prepares for Swap, and reports whether it has. The processes may be running. A failure only leaves Remake more to do.
func (t *Tree) Replicate(dir string) bool {
	overlays, giveBack, err := t.borrow()
	if err != nil {
		return false
	}
	defer giveBack()
	s := t.service
	index, relative := t.base.volumeOf(dir)
	if index != 0 || s.mounter.Switchable { // the host's directories change, and have owners that no copy could have
		return false
	}
	t.replicating.Lock()
	defer t.replicating.Unlock()
	if t.replica != nil && t.replica.of == dir { // a signal has made the caller ask again
		return true
	}
	stack, err := layer.OpenStack(s.run.FD, t.base.lowers(index, t.volumes[index].Layers))
	if err != nil {
		return false
	}
	defer stack.Close()
	made := &replica{of: dir, name: overlays[index].Trash() + "/replica." + strconv.FormatUint(rand.Uint64(), 36)}
	r := &replicator{Tree: t, replica: made, upper: overlays[index].Upper, threads: make(chan struct{}, runtime.GOMAXPROCS(0)-1)}
	err = stack.InParent(relative, func(parent layer.Dir, name string) (err error) {
		if left := worthReplicating; hasEntries(parent, name, &left) {
			made.top, err = r.copyDir(parent, relative, s.run.FD, made.name)
		}
		return err
	})
	if err != nil || made.top == nil {
		fsops.Discard(context.Background(), s.run.FD, made.name)
		return false
	}
	t.discardReplica()
	t.replica = made
	return true
}

// discardReplica needs replicating.
func (t *Tree) discardReplica() {
	if old := t.replica; old != nil {
		t.replica = nil
		t.service.removals.Add(func() { fsops.Discard(context.Background(), t.service.run.FD, old.name) })
	}
}

// hasEntries counts those under a directory off a number, and reports that none is left.
func hasEntries(parent layer.Dir, name string, left *int) bool {
	dir, _ := parent.Child(name)
	defer dir.Close()
	names, _ := dir.Names()
	*left -= len(names)
	return *left <= 0 || slices.ContainsFunc(names, func(child string) bool { return hasEntries(dir, child, left) })
}

type replicator struct {
	*Tree
	replica *replica
	upper   int
	threads chan struct{} // has one for each that helps the caller
	mu      sync.Mutex    // guards replica.linked, and the children of a directory
}

var errElsewhere = errors.New("a layer lies on another file system")

// original describes an entry of a layer as the overlay would.
func (r *replicator) original(dir int, name string) (identity.Identity, error) {
	f, err := identity.Stat(dir, name)
	if err == nil && f.Device != r.service.store.Dev {
		err = errElsewhere
	}
	return r.shown[0].Identity(f), err
}

func (r *replicator) copyDir(parent layer.Dir, relative string, into int, as string) (*copied, error) {
	dir, err := parent.Child(path.Base(relative))
	if err != nil || len(dir) == 0 {
		return nil, err
	}
	defer dir.Close()
	c := &copied{children: map[string]*copied{}}
	if c.id, err = r.original(dir[0].FD, ""); err != nil {
		return nil, err
	}
	names, errNames := dir.Names()
	attributes, errAttributes := fsops.ReadAttributes(dir[0].FD)
	made, errMade := fsops.MakeDir(into, as)
	defer fsops.Close(made)
	if err := errors.Join(errNames, errAttributes, errMade); err != nil {
		return nil, err
	}
	upper, _ := fsops.OpenBeneath(r.upper, relative, unix.O_PATH|unix.O_DIRECTORY) // there may be none
	defer fsops.Close(upper)
	err = r.share(names, func(name string) error {
		child, err := r.copyEntry(dir, upper, relative+"/"+name, made)
		if child != nil {
			r.mu.Lock()
			defer r.mu.Unlock()
			c.children[name] = child
		}
		return err
	})
	if err == nil {
		err = attributes.Apply(made)
	}
	if err == nil {
		c.own, err = identity.Stat(made, "")
	}
	return c, err
}

// share does work for each name, and gives batches of them to whichever threads are free.
func (r *replicator) share(names []string, work func(name string) error) (err error) {
	each := func(batch []string) (err error) {
		for i := 0; i < len(batch) && err == nil; i++ {
			err = work(batch[i])
		}
		return err
	}
	outcomes, started := make(chan error, len(names)), 0
	for batch := range slices.Chunk(names, max(1, min(batchSize, len(names)/8))) {
		select {
		case r.threads <- struct{}{}:
			started++
			fault.Go(func() {
				defer func() { <-r.threads }()
				outcomes <- each(batch)
			}, func(err error) { outcomes <- err })
		default:
			err = each(batch)
		}
		if err != nil {
			break
		}
	}
	for range started {
		err = errors.Join(err, <-outcomes)
	}
	return err
}

// copyEntry gives nil for what the replica is not to have.
func (r *replicator) copyEntry(dir layer.Dir, upper int, relative string, into int) (c *copied, err error) {
	name := path.Base(relative)
	entry, err := dir.Visible(name)
	if entry == nil {
		return nil, err
	}
	if upper >= 0 {
		if over, err := fsops.Stat(upper, name); err == nil && !fsops.IsDir(&over) {
			return nil, nil //nolint:nilnil // the upper directory hides it for good
		}
	}
	switch stat := &entry.Stat; {
	case fsops.IsDir(stat):
		return r.copyDir(dir, relative, into, name)
	case stat.Nlink > 1:
		r.mu.Lock()
		defer r.mu.Unlock()
		r.replica.linked = append(r.replica.linked, relative)
		return nil, nil //nolint:nilnil // Swap copies it up
	case fsops.IsRegular(stat):
		err = layer.CopyFile(entry.FD, name, into, stat.Size)
	default:
		err = fsops.CopySpecial(entry.FD, name, into, name, stat)
	}
	c = &copied{}
	if err == nil {
		c.id, err = r.original(entry.FD, name)
	}
	if err == nil {
		c.own, err = identity.Stat(into, name)
	}
	return c, err
}
