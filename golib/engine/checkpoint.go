package engine

import (
	"context"
	"time"

	"deltabox/golib/api/call"
	"deltabox/golib/engine/history"
	"deltabox/golib/fault"
)

// Checkpoint is a value: two that name the same checkpoint are equal.
type Checkpoint struct {
	engine *Engine
	node   *history.Node
}

// NewCheckpoint is a checkpoint that was taken for the caller, and is released if nobody collects it.
type NewCheckpoint struct{ Checkpoint }

// Discard releases it.
func (c NewCheckpoint) Discard() { c.Release() }

// Checkpoint saves the present state, and gives a NewCheckpoint. The name may be empty.
func (b *Sandbox) Checkpoint(name string) *call.Call {
	return b.engine.urgently(func(ctx context.Context) (any, error) {
		if err := b.engine.keeper.AwaitRoom(ctx); err != nil {
			return nil, err
		}
		made, err := b.checkpoint(ctx, name)
		if err != nil {
			return nil, err
		}
		if parent, _ := made.node.Parent(); parent != nil {
			b.engine.spares.Want(parent.Item)
		}
		b.engine.spares.Want(made.node.Item)
		return NewCheckpoint{made}, nil
	})
}

func (b *Sandbox) checkpoint(ctx context.Context, name string) (Checkpoint, error) {
	if err := b.turn.Acquire(ctx, 1); err != nil {
		return Checkpoint{}, err
	}
	defer b.turn.Release(1)
	contents, err := b.current().Capture(ctx)
	if err != nil {
		return Checkpoint{}, err
	}
	label := history.NewLabel(name)
	label.Image = contents.State.Image()
	b.head = b.engine.tree.Add(label, b.owner, b.head, b.engine.keeper.Add(label.ID, contents))
	return Checkpoint{b.engine, b.head}, nil
}

// Find looks for an id, then for the newest checkpoint with that name: those of from, if it is not nil,
// then this program's, then the persisted ones.
func (e *Engine) Find(idOrName string, from *Sandbox) (Checkpoint, error) {
	owner := history.Program
	if from != nil {
		if from.engine != e {
			return Checkpoint{}, fault.New(fault.CheckpointNotFound, "the sandbox belongs to another store")
		}
		owner = from.owner
	}
	node := e.tree.Get(idOrName)
	if node == nil {
		node = e.tree.Named(idOrName, owner)
	}
	if node != nil && (node.Owner != history.Elsewhere || node.Item.Stored() != nil) {
		return Checkpoint{e, node}, nil
	}
	return e.findPersisted(idOrName)
}

// ID is unique.
func (c Checkpoint) ID() string { return c.node.ID }

// Name is a label, which other checkpoints may have too.
func (c Checkpoint) Name() string { return c.node.Name }

// Info is the rest of what is known about a checkpoint.
type Info struct {
	Created         time.Time
	Persisted, Warm bool
}

// Info describes it.
func (c Checkpoint) Info() Info {
	_, persisted := c.node.Status()
	_, warm := c.node.Item.IsWarm()
	return Info{Created: c.node.Created, Persisted: persisted, Warm: warm}
}

// Origin tells when it was taken, and whether another program did that.
func (c Checkpoint) Origin() (created int64, elsewhere bool) {
	return c.node.Created.UnixNano(), c.node.Owner == history.Elsewhere
}

// Memory gives, as an int64, its present share of the bytes that it holds with other checkpoints and sandboxes.
func (c Checkpoint) Memory() *call.Call {
	return c.engine.newCall().Go(func(context.Context) (any, error) { return c.node.Item.Memory() })
}

// Parent is the nearest ancestor that has not been released.
func (c Checkpoint) Parent() (Checkpoint, bool) {
	parent, elders := c.node.Parent()
	for i := 0; parent == nil && i < len(elders); i++ {
		if parent = c.engine.tree.Get(elders[i]); parent != nil {
			break
		}
		if label, err := c.engine.drivers.Vault.Metadata(elders[i]); err == nil {
			parent = c.engine.adoptPersisted(label).node
		}
	}
	return Checkpoint{c.engine, parent}, parent != nil
}

// Released reports whether the checkpoint has been given up, by itself or with its engine.
func (c Checkpoint) Released() bool {
	released, _ := c.node.Status()
	return released
}

// Release gives the checkpoint up. Its descendants and forks stay usable, and so does its record if it is persisted.
func (c Checkpoint) Release() {
	c.node.Release()
	c.node.Item.Release()
	c.engine.spares.Forget(c.node.Item)
}
