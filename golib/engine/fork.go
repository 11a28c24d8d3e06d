package engine

import (
	"cmp"
	"context"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/engine/backend"
	"deltabox/golib/fault"
)

// maxForks is far beyond any host's PIDs: it only keeps a wild count from being allocated.
const maxForks = 1 << 16

func checkFork(in backend.Backend, count int, flags api.ForkFlags) error {
	if flags&^(api.ForkReseed|api.ForkIsolate|api.ForkFiles) != 0 {
		return fault.New(fault.InvalidArgument, "unknown flags %#x", flags)
	} else if count < 1 || count > maxForks {
		return fault.New(fault.InvalidArgument, "the number of forks must be from 1 to %d, not %d", maxForks, count)
	}
	return in.CheckFork(flags)
}

// Fork makes count new sandboxes in this one's present state, or none.
func (b *Sandbox) Fork(count int, flags api.ForkFlags) *call.Call[api.Sandboxes] {
	if err := checkFork(b.backend, count, flags); err != nil {
		return call.Failed[api.Sandboxes](err)
	}
	return urgently(b.backend, func(ctx context.Context) (api.Sandboxes, error) {
		c, err := b.checkpoint(ctx, "", true)
		if err != nil {
			return api.Sandboxes{}, err
		}
		c.Forget() // so that it is nobody's parent
		defer c.Contents.Release()
		return c.fork(ctx, count, flags)
	})
}

// Fork makes count new sandboxes in the checkpoint's state, or none.
func (c Checkpoint) Fork(count int, flags api.ForkFlags) *call.Call[api.Sandboxes] {
	if err := checkFork(c.Backend, count, flags); err != nil {
		return call.Failed[api.Sandboxes](err)
	}
	return holding(c, true, func(ctx context.Context, _ call.Progress) (api.Sandboxes, error) { return c.fork(ctx, count, flags) })
}

// Open makes one fork with a network and limits of its own.
func (c Checkpoint) Open(id string, options api.SandboxOptions, flags api.ForkFlags) *call.Call[api.Sandboxes] {
	network, err := networkOf(options)
	if id = cmp.Or(id, newID()); c.engine.openSandbox(id) != nil {
		err = fault.New(fault.Conflict, "sandbox %s is open", id)
	}
	if err = cmp.Or(err, backend.CheckOptions(options), checkFork(c.Backend, 1, flags)); err != nil {
		return call.Failed[api.Sandboxes](err)
	}
	return holding(c, true, func(ctx context.Context, _ call.Progress) (api.Sandboxes, error) {
		running, err := c.Contents.Open(ctx, id, options, network, flags)
		if err != nil {
			return api.Sandboxes{}, err
		}
		return c.engine.adopt(c.Backend, []string{id}, []backend.Sandbox{running}, c.Checkpoint)
	})
}

func (c Checkpoint) fork(ctx context.Context, count int, flags api.ForkFlags) (api.Sandboxes, error) {
	ids := make([]string, count)
	for i := range ids {
		ids[i] = newID()
	}
	running, err := c.Contents.Fork(ctx, ids, flags)
	if err != nil {
		return api.Sandboxes{}, err
	}
	return c.engine.adopt(c.Backend, ids, running, c.Checkpoint)
}
