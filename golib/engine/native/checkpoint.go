package native

import (
	"context"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine/backend"
	"deltabox/golib/engine/cache"
	"deltabox/golib/fault"
)

// checkpoint is a backend.Checkpoint.
type checkpoint struct {
	*cache.Checkpoint
	backend *Backend
	history backend.History
	image   string // the id of its container image, unless the history knows that
	forFork bool
}

func own(given backend.Checkpoint) (*checkpoint, error) {
	if c, is := given.(*checkpoint); is {
		return c, nil
	}
	return nil, fault.New(fault.HostUnsupported, "checkpoint %s was taken in a microVM, and cannot be used outside one: fork it instead", given.ID())
}

func (b *sandbox) Checkpoint(ctx context.Context, history backend.History, forFork bool) (backend.Checkpoint, error) {
	n := b.backend
	contents, err := b.current().Checkpoint(ctx)
	if err != nil {
		return nil, err
	}
	made := &checkpoint{n.cache.Add(history.ID(), contents, forFork), n, history, contents.State.Image(), forFork}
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

func (c *checkpoint) Memory(context.Context) (int64, error) { return c.Checkpoint.Memory() }

func (c *checkpoint) Pinned() bool { return c.Stored() != nil }

func (c *checkpoint) metadata() driver.Metadata {
	metadata := c.history.Metadata()
	if c.image != "" {
		metadata.Image = c.image
	}
	return metadata
}

func (c *checkpoint) Persist(ctx context.Context, _ call.Progress) error {
	metadata := c.metadata()
	stored, err := c.Store(ctx, metadata)
	if err != nil {
		return err
	}
	return stored.Persist(metadata)
}

func (c *checkpoint) Save(ctx context.Context, hostPath string, progress call.Progress) error {
	stored, err := c.Store(ctx, c.metadata())
	if err != nil {
		return err
	}
	return stored.Save(ctx, hostPath, progress)
}

func (c *checkpoint) Diff(ctx context.Context, since backend.Checkpoint) ([]api.Change, error) {
	earlier, err := filesOf(ctx, since)
	if err != nil {
		return nil, err
	}
	files, err := c.Files(ctx)
	if err != nil {
		return nil, err
	}
	view := c.backend.drivers.Files.Mount(ctx, files)
	defer view.Close()
	return view.Diff(ctx, earlier)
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
