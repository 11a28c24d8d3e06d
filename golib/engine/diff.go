package engine

import (
	"context"

	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/fault"
)

// Diff gives the workspace's []driver.Change since a checkpoint, or since its start if that is nil.
func (b *Sandbox) Diff(since *Checkpoint) *call.Call {
	running := b.current()
	return b.engine.onDisk(func(ctx context.Context, _ driver.Progress) (any, error) {
		return b.engine.withFiles(ctx, since, func(earlier driver.SavedFiles) ([]driver.Change, error) { return running.Diff(ctx, earlier) })
	})
}

// Diff is the same for a checkpoint's workspace.
func (c Checkpoint) Diff(since *Checkpoint) *call.Call {
	e := c.engine
	return e.onDisk(func(ctx context.Context, _ driver.Progress) (any, error) {
		return e.withFiles(ctx, &c, func(own driver.SavedFiles) ([]driver.Change, error) {
			view := e.drivers.Files.Mount(own)
			defer view.Close()
			return e.withFiles(ctx, since, func(earlier driver.SavedFiles) ([]driver.Change, error) { return view.Diff(ctx, earlier) })
		})
	})
}

// withFiles lends work a checkpoint's snapshot, or nil for none.
func (e *Engine) withFiles(ctx context.Context, of *Checkpoint, work func(driver.SavedFiles) ([]driver.Change, error)) ([]driver.Change, error) {
	if of == nil {
		return work(nil)
	}
	if of.engine != e {
		return nil, fault.New(fault.CheckpointNotFound, "checkpoint %s is in another store", of.ID())
	}
	if err := of.node.Item.Hold(); err != nil {
		return nil, err
	}
	defer of.node.Item.Done()
	snapshot, err := of.node.Item.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	return work(snapshot)
}
