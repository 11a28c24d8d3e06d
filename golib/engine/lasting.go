package engine

import (
	"context"

	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine/history"
	"deltabox/golib/fault"
)

// onDisk runs work that waits for the disk. It may report progress.
func (e *Engine) onDisk(work func(context.Context, driver.Progress) (any, error)) *call.Call {
	c := e.newCall()
	return c.Go(func(ctx context.Context) (any, error) { return work(ctx, c.SetProgress) })
}

func (c Checkpoint) onDisk(work func(context.Context, driver.Progress) error) *call.Call {
	if err := c.node.Item.Hold(); err != nil {
		return call.Finished(nil, err)
	}
	return c.engine.onDisk(func(ctx context.Context, progress driver.Progress) (any, error) {
		defer c.node.Item.Done()
		return nil, work(ctx, progress)
	})
}

// Evict frees the checkpoint's memory. The next rollback or fork reads it from disk.
func (c Checkpoint) Evict() *call.Call {
	return c.onDisk(func(ctx context.Context, _ driver.Progress) error { return c.node.Item.Evict(ctx) })
}

// Persist ends once the checkpoint is safe on disk. It then outlives this program, until it is removed.
func (c Checkpoint) Persist() *call.Call {
	return c.onDisk(func(ctx context.Context, _ driver.Progress) error {
		label := c.node.Label()
		entry, err := c.node.Item.Entry(ctx, label)
		if err == nil {
			err = entry.Persist(label)
		}
		if err == nil {
			c.node.SetPersisted(true)
		}
		return err
	})
}

// Save writes the checkpoint to one file.
func (c Checkpoint) Save(path string) *call.Call {
	path, err := HostPath(path)
	if err != nil {
		return call.Finished(nil, err)
	}
	return c.onDisk(func(ctx context.Context, progress driver.Progress) error {
		entry, err := c.node.Item.Entry(ctx, c.node.Label())
		if err != nil {
			return err
		}
		return entry.Save(ctx, path, progress)
	})
}

// Remove is Release, but takes a persisted checkpoint off the disk. After a failure the checkpoint is as it was.
func (c Checkpoint) Remove() *call.Call {
	if released, persisted := c.node.Status(); released || !persisted {
		c.Release()
		return call.Finished(nil, nil)
	}
	return c.engine.onDisk(func(context.Context, driver.Progress) (any, error) {
		if err := c.engine.drivers.Vault.Remove(c.ID()); err != nil && !fault.Is(err, fault.CheckpointNotFound) {
			return nil, err
		}
		c.node.SetPersisted(false)
		c.Release()
		return nil, nil
	})
}

// Load gives the Checkpoint that Save wrote to a file, or the one with its id if the store has that already.
func (e *Engine) Load(path string) *call.Call {
	path, err := HostPath(path)
	if err != nil {
		return call.Finished(nil, err)
	}
	return e.onDisk(func(ctx context.Context, progress driver.Progress) (any, error) {
		entry, label, err := e.drivers.Vault.Load(ctx, path, progress)
		if err != nil {
			return nil, err
		}
		if known, err := e.Find(label.ID, nil); err == nil && known.ID() == label.ID {
			entry.Release()
			return known, nil
		}
		item, err := e.keeper.Load(ctx, label.ID, entry)
		if err != nil {
			return nil, err
		}
		node := e.tree.Add(label, history.Program, nil, item)
		if node.Item != item {
			item.Release()
		}
		return Checkpoint{e, node}, nil
	})
}

func (e *Engine) adoptPersisted(label driver.Metadata) Checkpoint {
	node := e.tree.Add(label, history.Elsewhere, nil, e.keeper.Persisted(label.ID))
	node.SetPersisted(true)
	return Checkpoint{e, node}
}

func (e *Engine) findPersisted(idOrName string) (Checkpoint, error) {
	label, err := e.drivers.Vault.Metadata(idOrName)
	if fault.Is(err, fault.CheckpointNotFound) {
		var labels []driver.Metadata
		labels, err = e.drivers.Vault.List()
		for _, other := range labels {
			if idOrName != "" && other.Name == idOrName && (label.ID == "" || other.Created > label.Created) {
				label = other
			}
		}
	}
	switch {
	case err != nil:
		return Checkpoint{}, err
	case label.ID == "":
		return Checkpoint{}, fault.New(fault.CheckpointNotFound, "no checkpoint has the id or name %q", idOrName)
	default:
		return e.adoptPersisted(label), nil
	}
}

// Checkpoints lists this program's and the persisted ones, oldest first.
func (e *Engine) Checkpoints() ([]Checkpoint, error) {
	// Those that are persisted from here on are not in doubt, whatever the list says.
	doubted := map[string]*history.Node{}
	for _, node := range e.tree.All() {
		if _, persisted := node.Status(); persisted {
			doubted[node.ID] = node
		}
	}
	labels, err := e.drivers.Vault.List()
	if err != nil {
		return nil, err
	}
	for _, label := range labels {
		delete(doubted, e.adoptPersisted(label).ID())
	}
	for id, node := range doubted { // another program has removed them, or they are damaged
		if _, err := e.drivers.Vault.Metadata(id); fault.Is(err, fault.CheckpointNotFound) {
			node.SetPersisted(false)
		}
		if node.Owner == history.Elsewhere && node.Item.Stored() == nil {
			Checkpoint{e, node}.Release()
		}
	}
	var all []Checkpoint
	for _, node := range e.tree.All() {
		all = append(all, Checkpoint{e, node})
	}
	return all, nil
}

// Collect frees now what nothing needs on disk, and gives the bytes freed as an int64.
func (e *Engine) Collect() *call.Call {
	return e.onDisk(func(ctx context.Context, _ driver.Progress) (any, error) {
		if err := e.scheduler.Finish(ctx); err != nil { // releases, among them
			return nil, err
		}
		return e.drivers.Vault.GC(ctx)
	})
}

// Usage gives a driver.Usage.
func (e *Engine) Usage() *call.Call {
	return e.onDisk(func(context.Context, driver.Progress) (any, error) {
		held := map[string]driver.Stored{}
		for _, node := range e.tree.All() {
			if node.Item.Hold() != nil {
				continue
			}
			defer node.Item.Done()
			if stored := node.Item.Stored(); stored != nil {
				held[node.ID] = stored
			}
		}
		return e.drivers.Vault.Usage(held)
	})
}

// RemoveDamaged removes a persisted checkpoint that Usage lists as damaged.
func (e *Engine) RemoveDamaged(id string) *call.Call {
	return e.onDisk(func(context.Context, driver.Progress) (any, error) {
		usage, err := e.drivers.Vault.Usage(nil)
		if _, sound := usage.Checkpoints[id]; sound && err == nil {
			err = fault.New(fault.InvalidArgument, "checkpoint %s is not damaged", id)
		}
		if err == nil {
			err = e.drivers.Vault.Remove(id)
		}
		if node := e.tree.Get(id); node != nil && err == nil {
			node.SetPersisted(false)
			Checkpoint{e, node}.Release()
		}
		return nil, err
	})
}
