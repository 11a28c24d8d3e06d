package cache

import (
	"context"

	"deltabox/golib/driver"
	"deltabox/golib/engine/session"
)

// whileMaking lets work read the contents without the lock: only the holder of making adds any, and none goes while it is held.
func (c *Checkpoint) whileMaking(ctx context.Context, work func() error) error {
	if err := c.making.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.making.Release(1)
	return work()
}

func (c *Checkpoint) set(change func()) {
	c.cache.mu.Lock()
	defer c.cache.mu.Unlock()
	change()
}

func (c *Checkpoint) setCold(cold driver.StoredProcesses) {
	k := c.cache
	index, _ := k.vault.IndexBytes() // it fails only once the helper has gone, and the index with it
	c.set(func() { c.cold, k.colds, k.index = cold, k.colds+1, index })
}

func (c *Checkpoint) fetch() error {
	if c.stored != nil {
		return nil
	}
	stored, err := c.cache.vault.Get(c.id)
	c.set(func() { c.stored = stored })
	return err
}

// open unpacks another program's checkpoint.
func (c *Checkpoint) open(ctx context.Context) error {
	if c.files != nil {
		return nil
	}
	if err := c.fetch(); err != nil {
		return err
	}
	files, cold, encoded, err := c.stored.Open(ctx)
	if err != nil {
		return err
	}
	state, err := session.DecodeState(encoded)
	if err != nil {
		files.Release()
		cold.Release()
		return err
	}
	c.set(func() { c.files, c.state = files, state })
	c.setCold(cold)
	return nil
}

// Files gives its files, and leaves its processes where they are.
func (c *Checkpoint) Files(ctx context.Context) (files driver.SavedFiles, err error) {
	err = c.whileMaking(ctx, func() error {
		defer func() { files = c.files }()
		return c.open(ctx)
	})
	return files, err
}

// write stores the processes of a warm checkpoint.
func (c *Checkpoint) write(ctx context.Context) error {
	if c.cold != nil {
		return nil
	}
	borrowed := c.BorrowWarm()
	if borrowed == nil {
		return nil
	}
	defer borrowed.Return()
	cold, err := borrowed.Processes.Write(ctx)
	if err == nil {
		c.setCold(cold)
	}
	return err
}

// Evict frees its memory.
func (c *Checkpoint) Evict(ctx context.Context) error {
	k := c.cache
	return c.whileMaking(ctx, func() error {
		if err := c.write(ctx); err != nil {
			return err
		}
		var unused driver.SavedProcesses
		c.set(func() {
			if c.warm != nil {
				k.counts.Evictions++
			}
			unused = k.makeCold(c)
		})
		if k.spares.Forget(c); unused != nil {
			unused.Free()
		}
		return nil
	})
}

// Store gives the whole checkpoint on disk. metadata goes into it if it has yet to be made.
func (c *Checkpoint) Store(ctx context.Context, metadata driver.Metadata) (stored driver.StoredCheckpoint, err error) {
	err = c.whileMaking(ctx, func() error {
		defer func() { stored = c.stored }()
		if c.files == nil || c.stored != nil {
			return c.fetch()
		}
		state, err := c.state.Encode()
		if err == nil {
			err = c.write(ctx)
		}
		if err != nil {
			return err
		}
		made, err := c.cache.vault.Put(ctx, metadata, c.files, c.cold, state)
		c.set(func() { c.stored = made })
		return err
	})
	return stored, err
}
