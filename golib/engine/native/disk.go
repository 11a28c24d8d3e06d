package native

import (
	"context"
	"sync"

	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine/backend"
)

func (n *Backend) Load(
	ctx context.Context, hostPath string, progress call.Progress, admit func(driver.Metadata) backend.History,
) (backend.Checkpoint, error) {
	return surviving(n, func(d *driver.Drivers) (backend.Checkpoint, error) {
		stored, metadata, err := d.Vault.Load(ctx, hostPath, progress)
		if err != nil {
			return nil, err
		}
		history := admit(metadata)
		if history == nil {
			stored.Release()
			return nil, nil
		}
		n.replacing.RLock()
		defer n.replacing.RUnlock()
		cached, err := n.cache.Load(ctx, history.ID(), history.Metadata, stored)
		if err != nil {
			return nil, err
		}
		return &checkpoint{Checkpoint: cached, backend: n}, nil
	})
}

func (n *Backend) List() ([]driver.Metadata, error) {
	return surviving(n, func(d *driver.Drivers) ([]driver.Metadata, error) { return d.Vault.List() })
}

func (n *Backend) Named(name string) ([]driver.Metadata, error) {
	return surviving(n, func(d *driver.Drivers) ([]driver.Metadata, error) { return d.Vault.Named(name) })
}

func (n *Backend) Metadata(id string) (driver.Metadata, error) {
	return surviving(n, func(d *driver.Drivers) (driver.Metadata, error) { return d.Vault.Metadata(id) })
}

func (n *Backend) Persisted(history backend.History) (backend.Checkpoint, error) {
	// The record is read at most once, and only if it matters. Persisting the checkpoint again must keep what it grants.
	granted := sync.OnceValues(func() (driver.Mounts, error) {
		recorded, err := n.Metadata(history.ID())
		return recorded.Mounts, err
	})
	describe := func() driver.Metadata {
		metadata := history.Metadata()
		metadata.Mounts, _ = granted()
		return metadata
	}
	return &checkpoint{Checkpoint: n.cache.Persisted(history.ID(), describe), backend: n, granted: granted}, nil
}

func (n *Backend) Remove(id string) error {
	return n.survive(func(d *driver.Drivers) error { return d.Vault.Remove(id) })
}

func (n *Backend) Usage(held []backend.Checkpoint) (driver.Usage, error) {
	return surviving(n, func(d *driver.Drivers) (driver.Usage, error) {
		onDisk := map[string]driver.Stored{}
		for _, given := range held {
			if c, err := own(given); err == nil && c.Pinned() {
				onDisk[c.ID()] = c.Stored()
			}
		}
		return d.Vault.Usage(onDisk)
	})
}

func (n *Backend) GC(ctx context.Context) (int64, error) {
	if err := n.scheduler.Finish(ctx); err != nil { // releases, among that work
		return 0, err
	}
	return surviving(n, func(d *driver.Drivers) (int64, error) { return d.Vault.GC(ctx) })
}

func (c *checkpoint) Pinned() bool { return c.Stored() != nil }

func (c *checkpoint) Evict(ctx context.Context) error {
	return c.backend.survive(func(*driver.Drivers) error { return c.Checkpoint.Evict(ctx) })
}

// whenStored runs work once the whole checkpoint is on disk.
func (c *checkpoint) whenStored(ctx context.Context, work func(driver.StoredCheckpoint) error) error {
	return c.backend.survive(func(*driver.Drivers) error {
		stored, err := c.Store(ctx)
		if err != nil {
			return err
		}
		return work(stored)
	})
}

func (c *checkpoint) Persist(ctx context.Context, _ call.Progress) error {
	return c.whenStored(ctx, func(stored driver.StoredCheckpoint) error { return stored.Persist(c.Metadata()) })
}

func (c *checkpoint) Save(ctx context.Context, hostPath string, progress call.Progress) error {
	return c.whenStored(ctx, func(stored driver.StoredCheckpoint) error { return stored.Save(ctx, hostPath, progress) })
}
