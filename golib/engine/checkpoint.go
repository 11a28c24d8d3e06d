package engine

import (
	"context"

	"deltabox/golib/engine/call"
	"deltabox/golib/engine/tree"
	"deltabox/golib/fault"
)

// Checkpoint is a value: two that name the same checkpoint are equal.
type Checkpoint struct {
	engine *Engine
	node   *tree.Node
}

// NewCheckpoint is a checkpoint that was taken for the caller, and is released if nobody collects it.
type NewCheckpoint struct{ Checkpoint }

// Discard releases it.
func (c NewCheckpoint) Discard() { c.Release() }

// Checkpoint saves the present state, and gives a NewCheckpoint. The name may be empty.
func (b *Sandbox) Checkpoint(name string) *call.Call {
	return b.engine.urgently(func(ctx context.Context) (any, error) {
		node, err := b.checkpoint(ctx, name)
		if err != nil {
			return nil, err
		}
		b.engine.spares.Want(node.Parent())
		b.engine.spares.Want(node)
		return NewCheckpoint{Checkpoint{b.engine, node}}, nil
	})
}

func (b *Sandbox) checkpoint(ctx context.Context, name string) (*tree.Node, error) {
	if err := b.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer b.turn.Release(1)
	contents, err := b.current().Capture(ctx)
	if err != nil {
		return nil, err
	}
	b.head = b.engine.tree.Add(name, b.owner, b.head, contents)
	return b.head, nil
}

// Find looks for an id, then for the newest checkpoint with that name. Those of from, if not nil, come first.
func (e *Engine) Find(idOrName string, from *Sandbox) (Checkpoint, error) {
	var owner tree.Owner
	if from != nil {
		if from.engine != e {
			return Checkpoint{}, fault.New(fault.CheckpointNotFound, "the sandbox belongs to another store")
		}
		owner = from.owner
	}
	node, err := e.tree.Find(idOrName, owner)
	return Checkpoint{e, node}, err
}

// Checkpoints lists those that have not been released, oldest first.
func (e *Engine) Checkpoints() []Checkpoint {
	nodes := e.tree.All()
	checkpoints := make([]Checkpoint, len(nodes))
	for i, node := range nodes {
		checkpoints[i] = Checkpoint{e, node}
	}
	return checkpoints
}

// ID is unique.
func (c Checkpoint) ID() string { return c.node.ID }

// Name is a label, which other checkpoints may have too.
func (c Checkpoint) Name() string { return c.node.Name }

// Parent is the nearest ancestor that has not been released.
func (c Checkpoint) Parent() (Checkpoint, bool) {
	parent := c.node.Parent()
	return Checkpoint{c.engine, parent}, parent != nil
}

// Released reports whether the checkpoint has been given up, by itself or with its engine.
func (c Checkpoint) Released() bool { return c.node.Released() }

// Release gives the checkpoint up. Its descendants and forks stay usable.
func (c Checkpoint) Release() {
	c.node.Release()
	c.engine.spares.Forget(c.node)
}
