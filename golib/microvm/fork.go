package microvm

import (
	"context"
	"slices"

	"deltabox/golib/api"
	"deltabox/golib/engine/backend"
	"deltabox/golib/microvm/protocol"
)

func (v *Backend) CheckFork(api.ForkFlags) error { return nil }

// Fork makes the sandboxes in the checkpoint's home, or with api.ForkIsolate each in a copy of that.
func (c *checkpoint) Fork(ctx context.Context, ids []string, flags api.ForkFlags) ([]backend.Sandbox, error) {
	home, err := c.findHome(ctx)
	if err != nil {
		return nil, err
	}
	if flags&api.ForkIsolate != 0 {
		return c.isolate(ctx, home, ids, flags&^api.ForkIsolate)
	}
	return c.forkIn(ctx, home, ids, flags)
}

func (c *checkpoint) forkIn(ctx context.Context, m *machine, ids []string, flags api.ForkFlags) ([]backend.Sandbox, error) {
	return m.adopt(ids, c.limits, begin(m, protocol.Fork, c.ID(), protocol.ForkArguments{IDs: ids, Flags: flags}).run(ctx))
}

// isolate copies the whole machine. Each copy ends the sandboxes that it finds in itself, and forks the checkpoint.
// It keeps those of the checkpoint's ancestors that it has.
func (c *checkpoint) isolate(ctx context.Context, source *machine, ids []string, flags api.ForkFlags) (_ []backend.Sandbox, err error) {
	kept, from := []*checkpoint{c}, origin{checkpoints: []string{c.ID()}}
	for ancestor := range c.Ancestors() {
		if above, is := ancestor.(*checkpoint); is && slices.Contains(above.machines(), source) && above.Hold() == nil {
			defer above.Done()
			kept, from.checkpoints = append(kept, above), append(from.checkpoints, above.ID())
		}
	}
	if from.snapshot, err = source.save(); err != nil {
		return nil, err
	}
	defer from.snapshot.finishForks()
	return backend.ForkEach(ctx, ids, func(ctx context.Context, id string) (backend.Sandbox, error) {
		m, err := c.backend.start(ctx, source.spec, source.network, from)
		if err != nil {
			return nil, err
		}
		defer m.leave()
		for _, copied := range kept {
			copied.noteCopy(m)
		}
		forked, err := c.forkIn(ctx, m, []string{id}, flags)
		if err != nil {
			return nil, err
		}
		return forked[0], nil
	})
}
