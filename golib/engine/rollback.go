package engine

import (
	"context"

	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine/cache"
	"deltabox/golib/engine/history"
	"deltabox/golib/engine/session"
	"deltabox/golib/engine/spare"
	"deltabox/golib/fault"
)

var errRolledBack = fault.New(fault.RolledBack, "the sandbox was rolled back during the call")

// Rollback goes to a checkpoint of the same engine. With a spare at hand, the call has ended when this returns.
func (b *Sandbox) Rollback(target Checkpoint) *call.Call {
	switch {
	case b.Closed():
		return call.Finished(nil, ErrClosed)
	case target.engine != b.engine:
		return call.Finished(nil, fault.New(fault.CheckpointNotFound, "checkpoint %s is in another store", target.ID()))
	}
	node := target.node
	if err := node.Item.Hold(); err != nil {
		return call.Finished(nil, err)
	}
	if done, err := b.rollbackAtOnce(node); done {
		node.Item.Done()
		return call.Finished(nil, err)
	}
	return b.engine.urgently(func(ctx context.Context) (any, error) {
		defer node.Item.Done()
		if err := b.turn.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer b.turn.Release(1)
		restored, err := b.engine.restoreAhead(ctx, node.Item, b.limits)
		if err != nil {
			return nil, err
		}
		if err := ctx.Err(); err != nil {
			b.engine.retire(restored, err)
			return nil, err
		}
		return nil, b.switchTo(node, restored)
	})
}

// rollbackAtOnce does the whole rollback on the caller's thread, if nothing has to be waited for.
func (b *Sandbox) rollbackAtOnce(node *history.Node) (done bool, err error) {
	if !b.turn.TryAcquire(1) {
		return false, nil
	}
	defer b.turn.Release(1)
	b.engine.scheduler.BeginUrgent()
	defer b.engine.scheduler.EndUrgent()
	restored := b.engine.wakeSpare(b.engine.spares.TakeReady(node.Item), node.Item, b.limits)
	if restored == nil {
		return false, nil
	}
	return true, b.switchTo(node, restored)
}

// switchTo needs the turn.
func (b *Sandbox) switchTo(node *history.Node, restored *session.Session) error {
	restored.Connect(b.network)
	b.mu.Lock()
	closed, old := b.closed, b.session
	if !closed {
		b.session = restored
	}
	b.mu.Unlock()
	if closed {
		b.engine.retire(restored, ErrClosed)
		return ErrClosed
	}
	b.head = node
	b.engine.retire(old, errRolledBack)
	b.engine.spares.Want(node.Item)
	return nil
}

// restoreAhead uses the checkpoint's spare if it has one.
func (e *Engine) restoreAhead(ctx context.Context, item *cache.Item, limits driver.Limits) (*session.Session, error) {
	if restored := e.wakeSpare(e.spares.Take(ctx, item), item, limits); restored != nil {
		return restored, nil
	}
	e.spares.Count(false)
	return e.restore(ctx, item, limits)
}

// wakeSpare gives nil if there is no spare, or if it cannot be woken: it may have been killed while it waited.
func (e *Engine) wakeSpare(clone *spare.Clone, item *cache.Item, limits driver.Limits) *session.Session {
	if clone == nil {
		return nil
	}
	instance, err := clone.Wake(limits)
	if err != nil {
		return nil
	}
	e.spares.Count(true)
	return session.Restore(instance, item.State())
}

func (e *Engine) restore(ctx context.Context, item *cache.Item, limits driver.Limits) (*session.Session, error) {
	loan, err := item.Borrow(ctx)
	if err != nil {
		return nil, err
	}
	defer loan.Return()
	clone, err := spare.Build(ctx, e.drivers.Files, loan.Contents)
	if err != nil {
		return nil, err
	}
	instance, err := clone.Wake(limits)
	if err != nil {
		return nil, err
	}
	return session.Restore(instance, item.State()), nil
}
