package cache

import (
	"context"

	"deltabox/golib/driver"
	"deltabox/golib/engine/session"
	"deltabox/golib/fault"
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
	index, _ := k.vault().IndexBytes() // it fails only once the helper has gone, and the index with it
	c.set(func() { c.cold, k.colds, k.index = cold, k.colds+1, index })
}

func (c *Checkpoint) fetch() error {
	if c.stored != nil {
		return nil
	} else if c.lost {
		return fault.New(fault.CheckpointNotFound, "checkpoint %s was only in memory, and was lost when the DeltaBox helper died", c.id)
	}
	stored, err := c.cache.vault().Get(c.id)
	c.set(func() { c.stored = stored })
	return err
}

// openFiles unpacks the files of a checkpoint that these drivers did not make.
func (c *Checkpoint) openFiles(ctx context.Context) error {
	if c.files != nil {
		return nil
	}
	if err := c.fetch(); err != nil {
		return err
	}
	files, encoded, err := c.stored.OpenFiles(ctx)
	if err != nil {
		return err
	}
	state := c.state // it has the network, which is not stored
	if state == nil {
		if state, err = session.DecodeState(encoded); err != nil {
			files.Release()
			return err
		}
	}
	c.set(func() { c.files, c.state = files, state })
	return nil
}

// openProcesses is for a checkpoint that is not warm.
func (c *Checkpoint) openProcesses(ctx context.Context) error {
	if err := c.openFiles(ctx); err != nil || c.cold != nil {
		return err
	}
	cold, err := c.stored.OpenProcesses(ctx, c.files)
	if err == nil {
		c.setCold(cold)
	}
	return err
}

// Files gives its files, and leaves its processes where they are.
func (c *Checkpoint) Files(ctx context.Context) (files driver.SavedFiles, err error) {
	err = c.whileMaking(ctx, func() error {
		defer func() { files = c.files }()
		return c.openFiles(ctx)
	})
	return files, err
}

// Need is what a restore takes of the disk. It unpacks nothing.
func (c *Checkpoint) Need(ctx context.Context, room driver.Room) (need driver.Need, err error) {
	err = c.whileMaking(ctx, func() (err error) {
		if c.files != nil {
			need, err = room.ToMount(ctx, c.files)
		} else if err = c.fetch(); err == nil {
			need, err = c.stored.RoomToOpen(ctx)
		}
		return err
	})
	return need, err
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
		// Only a whole one outlasts its drivers. Without room for that, it is still good for as long as they run.
		if c.files != nil {
			_ = c.put(ctx)
		}
		return nil
	})
}

// put makes sure that the whole checkpoint is on disk.
func (c *Checkpoint) put(ctx context.Context) error {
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
	made, err := c.cache.vault().Put(ctx, c.describe(), c.files, c.cold, state)
	c.set(func() { c.stored = made })
	return err
}

// Store gives the whole checkpoint on disk.
func (c *Checkpoint) Store(ctx context.Context) (stored driver.StoredCheckpoint, err error) {
	err = c.whileMaking(ctx, func() error {
		defer func() { stored = c.stored }()
		return c.put(ctx)
	})
	return stored, err
}
