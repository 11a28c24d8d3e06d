package agent

import (
	"context"
	"iter"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine/backend"
	"deltabox/golib/fault"
	"deltabox/golib/microvm/protocol"
)

// history is the little that a guest is told of a checkpoint's place.
type history struct {
	agent    *agent
	metadata driver.Metadata
	parent   string
}

func (h history) ID() string                { return h.metadata.ID }
func (h history) Metadata() driver.Metadata { return h.metadata }

func (h history) Ancestors() iter.Seq[backend.Checkpoint] {
	return func(yield func(backend.Checkpoint) bool) {
		if parent, known := h.agent.checkpoints.get(h.parent); known {
			yield(parent)
		}
	}
}

// holding runs work with the checkpoint of that id, or with nil if that is empty.
func holding[T any](x *exchange, id string, work func(backend.Checkpoint) (T, error)) (zero T, _ error) {
	if id == "" {
		return work(nil)
	}
	c, known := x.checkpoints.get(id)
	if !known {
		return zero, fault.New(fault.CheckpointNotFound, "checkpoint %s has been released", id)
	} else if err := c.Hold(); err != nil {
		return zero, err
	}
	defer c.Done()
	return work(c)
}

// onCheckpoint declares a call on the checkpoint that the request names.
func onCheckpoint[Arguments, Result any](
	method protocol.Method[Arguments, Result], urgent bool, work func(context.Context, *exchange, backend.Checkpoint, Arguments) (Result, error),
) {
	handleCall(method, func(x *exchange, arguments Arguments) *call.Call[Result] {
		return busy(x, urgent, func(ctx context.Context, _ call.Progress) (Result, error) {
			return holding(x, x.Subject, func(c backend.Checkpoint) (Result, error) { return work(ctx, x, c, arguments) })
		})
	})
}

// made is the result of a call that makes something. That is put in its table only if the call has not been abandoned.
type made struct{ keep, discard func() }

func (m made) Discard() { m.discard() }

func (x *exchange) keep(making *call.Call[made]) (none, error) {
	result, err := follow(x, making)
	if err == nil {
		result.keep()
	}
	return none{}, err
}

func (x *exchange) madeCheckpoint(id string, c backend.Checkpoint) made {
	keep := func() {
		x.checkpoints.remove(id, backend.Checkpoint.Release) // the host may have given up on an earlier load too late
		x.checkpoints.put(id, c)
	}
	return made{keep, func() { c.Release() }}
}

func (x *exchange) madeSandboxes(ids []string, boxes ...backend.Sandbox) made {
	return made{
		keep: func() {
			for i, box := range boxes {
				x.sandboxes.put(ids[i], box)
			}
		},
		discard: func() {
			for _, box := range boxes {
				box.Close()
			}
		},
	}
}

func (x *exchange) checkpoint(a protocol.CheckpointArguments) func() (none, error) {
	taking := withSandbox(x, func(box backend.Sandbox) *call.Call[made] {
		return busy(x, true, func(ctx context.Context, _ call.Progress) (made, error) {
			if !a.ForFork {
				if err := x.backend.AwaitRoom(ctx); err != nil {
					return made{}, err
				}
			}
			c, err := box.Checkpoint(ctx, history{x.agent, driver.Metadata{ID: a.ID, Created: time.Now().UnixNano()}, a.Parent}, a.ForFork)
			return x.madeCheckpoint(a.ID, c), err
		})
	})
	return func() (none, error) { return x.keep(taking) }
}

func (x *exchange) fork(a protocol.ForkArguments) func() (none, error) {
	forking := busy(x, true, func(ctx context.Context, _ call.Progress) (made, error) {
		return holding(x, x.Subject, func(c backend.Checkpoint) (made, error) {
			boxes, err := c.Fork(ctx, a.IDs, a.Flags)
			return x.madeSandboxes(a.IDs, boxes...), err
		})
	})
	return func() (none, error) { return x.keep(forking) }
}

func diff(ctx context.Context, x *exchange, compare backend.Diff, since string) (api.Diff, error) {
	return holding(x, since, func(earlier backend.Checkpoint) (api.Diff, error) { return compare(ctx, earlier) })
}

func beginDiff(x *exchange, box backend.Sandbox, since string, scope api.Scope) *call.Call[api.Diff] {
	compare := box.BeginDiff(scope)
	return busy(x, false, func(ctx context.Context, _ call.Progress) (api.Diff, error) { return diff(ctx, x, compare, since) })
}

func onRollback(method protocol.Method[string, none], rollback func(backend.Sandbox, context.Context, backend.Checkpoint) error) {
	onSandbox(method, func(x *exchange, box backend.Sandbox, id string) *call.Call[none] {
		return busy(x, true, func(ctx context.Context, _ call.Progress) (none, error) {
			return holding(x, id, func(c backend.Checkpoint) (none, error) { return none{}, rollback(box, ctx, c) })
		})
	})
}

func init() {
	handle(protocol.Checkpoint, (*exchange).checkpoint)
	handle(protocol.Fork, (*exchange).fork)
	onRollback(protocol.Rollback, backend.Sandbox.Rollback)
	onRollback(protocol.RollbackFiles, backend.Sandbox.RollbackFiles)
	onSandbox(protocol.Diff, func(x *exchange, box backend.Sandbox, since string) *call.Call[api.Diff] {
		return beginDiff(x, box, since, api.Scope{})
	})
	onSandbox(protocol.RawDiff, func(x *exchange, box backend.Sandbox, a protocol.RawDiffArguments) *call.Call[api.Diff] {
		return beginDiff(x, box, a.Since, api.Scope{Raw: true, Paths: a.Paths})
	})
	onCheckpoint(protocol.CheckpointDiff, false, func(ctx context.Context, x *exchange, c backend.Checkpoint, since string) (api.Diff, error) {
		return diff(ctx, x, c.Diff, since)
	})
	handleCall(protocol.Warm, func(x *exchange, _ none) *call.Call[bool] {
		c, known := x.checkpoints.get(x.Subject)
		return call.Finished(known && c.Warm(), nil)
	})
	onCheckpoint(protocol.Memory, false, func(ctx context.Context, _ *exchange, c backend.Checkpoint, _ none) (int64, error) {
		return c.Memory(ctx)
	})
	onCheckpoint(protocol.Evict, false, func(ctx context.Context, _ *exchange, c backend.Checkpoint, _ none) (none, error) {
		return none{}, c.Evict(ctx)
	})
	handleCall(protocol.Release, func(x *exchange, _ none) *call.Call[none] {
		x.checkpoints.remove(x.Subject, backend.Checkpoint.Release)
		return finished(nil)
	})
}
