package native

import (
	"context"
	"sync/atomic"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/engine/backend"
	"deltabox/golib/engine/cache"
	"deltabox/golib/fault"
)

// checkpoint is a backend.Checkpoint.
type checkpoint struct {
	*cache.Checkpoint
	backend *Backend
	forFork bool
	// granted gives the mounts that its forks may have. It is nil for one from an archive.
	granted func() (driver.Mounts, error)
	// claimed has the mounts of its files, once those have been opened.
	claimed atomic.Pointer[driver.Mounts]
	// sources says what their host paths led to, before any spare was built.
	sources atomic.Value
}

func own(given backend.Checkpoint) (*checkpoint, error) {
	if c, is := given.(*checkpoint); is {
		return c, nil
	}
	return nil, fault.New(fault.HostUnsupported, "checkpoint %s was taken in a microVM, and cannot be used outside one: fork it instead", given.ID())
}

func (b *sandbox) Checkpoint(ctx context.Context, history backend.History, forFork bool) (backend.Checkpoint, error) {
	n := b.backend
	n.replacing.RLock()
	defer n.replacing.RUnlock()
	contents, err := b.current().Checkpoint(ctx)
	if err != nil {
		return nil, err
	}
	image, mounts := contents.State.Image(), contents.Files.Mounts()
	describe := func() driver.Metadata {
		metadata := history.Metadata()
		metadata.Image, metadata.Mounts = image, mounts
		return metadata
	}
	made := &checkpoint{Checkpoint: n.cache.Add(history.ID(), describe, contents, forFork), backend: n, forFork: forFork}
	made.granted = func() (driver.Mounts, error) { return mounts, nil }
	made.claim(mounts)
	if !forFork {
		for ancestor := range history.Ancestors() {
			if parent, err := own(ancestor); err == nil {
				n.spares.Want(parent.Checkpoint)
			}
			break
		}
		n.spares.Want(made.Checkpoint)
	}
	return made, nil
}

func (c *checkpoint) Release() {
	c.Checkpoint.Release()
	c.backend.spares.Forget(c.Checkpoint)
}

func (c *checkpoint) Warm() bool {
	_, warm := c.IsWarm()
	return warm
}

func (c *checkpoint) Memory(context.Context) (int64, error) {
	return surviving(c.backend, func(*driver.Drivers) (int64, error) { return c.Checkpoint.Memory() })
}

func (c *checkpoint) Diff(ctx context.Context, since backend.Checkpoint) (api.Diff, error) {
	return surviving(c.backend, func(d *driver.Drivers) (api.Diff, error) {
		earlier, err := filesOf(ctx, since)
		if err != nil {
			return api.Diff{}, err
		}
		files, err := c.Files(ctx)
		if err != nil {
			return api.Diff{}, err
		}
		view := d.Files.Mount(ctx, files)
		defer view.Close()
		return view.Diff(ctx, earlier, api.Scope{})
	})
}

// filesOf gives nil for nil.
func filesOf(ctx context.Context, given backend.Checkpoint) (driver.SavedFiles, error) {
	if given == nil {
		return nil, nil
	}
	c, err := own(given)
	if err != nil {
		return nil, err
	}
	return c.Files(ctx)
}
