package engine

import (
	"context"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/engine/backend"
)

// Rollback goes to a checkpoint. With a spare at hand, the call has ended when this returns.
func (b *Sandbox) Rollback(checkpoint api.Checkpoint) *call.Call[api.Nothing] {
	c, err := b.holdTarget(checkpoint)
	if err != nil {
		return call.Failed[api.Nothing](err)
	}
	if done, err := b.rollbackAtOnce(c); done {
		c.Contents.Done()
		return call.Finished(api.Nothing{}, err)
	}
	return b.rollbackBy(c, b.running.Rollback)
}

// RollbackFiles goes to a checkpoint's files, with nothing running.
func (b *Sandbox) RollbackFiles(checkpoint api.Checkpoint) *call.Call[api.Nothing] {
	c, err := b.holdTarget(checkpoint)
	if err != nil {
		return call.Failed[api.Nothing](err)
	}
	return b.rollbackBy(c, b.running.RollbackFiles)
}

func (b *Sandbox) holdTarget(checkpoint api.Checkpoint) (Checkpoint, error) {
	c, err := b.engine.own(checkpoint)
	if b.Closed() {
		err = backend.ErrClosed
	} else if err == nil {
		err = c.Contents.Hold()
	}
	return c, err
}

// rollbackBy takes over the hold.
func (b *Sandbox) rollbackBy(c Checkpoint, move func(context.Context, backend.Checkpoint) error) *call.Call[api.Nothing] {
	return urgently(b.backend, func(ctx context.Context) (none api.Nothing, err error) {
		defer c.Contents.Done()
		if err := b.changing.Acquire(ctx, 1); err != nil {
			return none, err
		}
		defer b.changing.Release(1)
		if err = move(b.logged(ctx), c.Contents); err == nil {
			b.head.Store(c.Checkpoint)
		}
		return none, err
	})
}

// rollbackAtOnce does the whole rollback on the caller's thread, if nothing has to be waited for.
func (b *Sandbox) rollbackAtOnce(c Checkpoint) (done bool, err error) {
	if !b.changing.TryAcquire(1) {
		return false, nil
	}
	defer b.changing.Release(1)
	if done, err = b.running.RollbackAtOnce(c.Contents); done && err == nil {
		b.head.Store(c.Checkpoint)
	}
	return done, err
}
