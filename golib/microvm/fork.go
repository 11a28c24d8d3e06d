package microvm

import (
	"context"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"deltabox/golib/api/call"
	"deltabox/golib/engine"
	"deltabox/golib/fault"
	"deltabox/golib/microvm/protocol"
)

// Fork gives count new Sandboxes in this one's machine, or none.
func (b *Sandbox) Fork(count int, reseed bool) *call.Call {
	if err := engine.CheckCount(count); err != nil {
		return failed(err)
	}
	return async(func(ctx context.Context, _ *call.Call) (any, error) {
		if err := b.turn.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer b.turn.Release(1)
		return b.begin(protocol.Request{Op: protocol.Fork, Forks: b.machine.fleet.newIDs(count), Flag: reseed}).adopt(ctx, b.limits, b.head)
	})
}

// ForkIsolated is Fork, but gives each a machine of its own.
func (b *Sandbox) ForkIsolated(count int, reseed bool) *call.Call {
	if err := engine.CheckCount(count); err != nil {
		return failed(err)
	}
	return async(func(ctx context.Context, _ *call.Call) (any, error) {
		made, err := b.checkpoint(ctx, "")
		if err != nil {
			return nil, err
		}
		// Released at once, the checkpoint is nobody's parent.
		err = made.hold()
		if made.Release(); err != nil {
			return nil, err
		}
		defer made.drop()
		return made.isolate(ctx, b.machine, count, reseed)
	})
}

// Fork gives count new Sandboxes in the checkpoint's state, or none.
func (c *Checkpoint) Fork(count int, reseed bool) *call.Call {
	if err := engine.CheckCount(count); err != nil {
		return failed(err)
	}
	return c.atHome(func(ctx context.Context, m *machine) (any, error) { return c.forkIn(ctx, m, count, reseed) })
}

// ForkIsolated is Fork, but gives each a machine of its own.
func (c *Checkpoint) ForkIsolated(count int, reseed bool) *call.Call {
	if err := engine.CheckCount(count); err != nil {
		return failed(err)
	}
	return c.atHome(func(ctx context.Context, m *machine) (any, error) { return c.isolate(ctx, m, count, reseed) })
}

func (c *Checkpoint) forkIn(ctx context.Context, m *machine, count int, reseed bool) (Sandboxes, error) {
	request := protocol.Request{Op: protocol.Fork, Checkpoint: c.ID(), Forks: c.fleet.newIDs(count), Flag: reseed}
	return m.begin(request).adopt(ctx, c.limits, c.node)
}

// isolate copies the whole machine. Each copy ends the sandboxes that it finds in itself, and forks the checkpoint.
func (c *Checkpoint) isolate(ctx context.Context, source *machine, count int, reseed bool) (Sandboxes, error) {
	line := c.holdLine(source)
	var from origin
	for _, kept := range line {
		defer kept.drop()
		from.checkpoints = append(from.checkpoints, kept.ID())
	}
	var err error
	if from.snapshot, err = source.save(); err != nil {
		return nil, err
	}
	defer from.snapshot.finishForks()
	boxes := make(Sandboxes, count)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(2 * runtime.NumCPU())
	for index := range boxes {
		group.Go(func() (err error) {
			defer fault.Recover(&err)
			m, err := c.fleet.start(ctx, source.spec, source.network, from)
			if err != nil {
				return err
			}
			defer m.leave()
			for _, kept := range line {
				kept.noteCopy(m)
			}
			forked, err := c.forkIn(ctx, m, 1, reseed)
			if err == nil {
				boxes[index] = forked[0]
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		boxes.Discard()
		return nil, err
	}
	return boxes, nil
}

// holdLine holds the checkpoint, which the caller does too, and those of its ancestors that a machine has.
func (c *Checkpoint) holdLine(in *machine) []*Checkpoint {
	c.fleet.mu.Lock()
	c.holds++
	c.fleet.mu.Unlock()
	line := []*Checkpoint{c}
	for node, _ := c.node.Parent(); node != nil; node, _ = node.Parent() {
		if above := c.fleet.at(node); above != nil && slices.Contains(above.machines(), in) && above.hold() == nil {
			line = append(line, above)
		}
	}
	return line
}
