package engine

import (
	"context"
	"runtime"

	"golang.org/x/sync/errgroup"

	"deltabox/golib/api/call"
	"deltabox/golib/engine/history"
	"deltabox/golib/engine/session"
	"deltabox/golib/fault"
)

// maxForks is far beyond any host's PIDs: it only keeps a wild count from being allocated.
const maxForks = 1 << 16

// Fork gives count new Sandboxes in this one's present state, or none.
func (b *Sandbox) Fork(count int, reseed bool) *call.Call {
	if err := CheckCount(count); err != nil {
		return call.Finished(nil, err)
	}
	return b.engine.urgently(func(ctx context.Context) (any, error) {
		made, err := b.checkpoint(ctx, "")
		if err != nil {
			return nil, err
		}
		// Released at once, the checkpoint is nobody's parent, gets no spare and is never evicted.
		item := made.node.Item
		err = item.Hold()
		made.Release()
		if err != nil {
			return nil, err
		}
		defer item.Done()
		return b.engine.fork(ctx, made.node, count, reseed, func(ctx context.Context, _ int) (*session.Session, error) {
			return b.engine.restore(ctx, item, b.limits)
		})
	})
}

// Fork gives count new Sandboxes in the checkpoint's state, or none.
func (c Checkpoint) Fork(count int, reseed bool) *call.Call {
	if err := CheckCount(count); err != nil {
		return call.Finished(nil, err)
	}
	e, item := c.engine, c.node.Item
	if err := item.Hold(); err != nil {
		return call.Finished(nil, err)
	}
	return e.urgently(func(ctx context.Context) (any, error) {
		defer item.Done()
		loan, err := item.Borrow(ctx) // so that it is read once, however small the budget
		if err != nil {
			return nil, err
		}
		defer loan.Return()
		defer e.spares.Want(item)
		limits := item.State().Limits()
		return e.fork(ctx, c.node, count, reseed, func(ctx context.Context, index int) (*session.Session, error) {
			if index == 0 {
				return e.restoreAhead(ctx, item, limits)
			}
			return e.restore(ctx, item, limits)
		})
	})
}

// CheckCount refuses a number of forks that is out of range.
func CheckCount(count int) error {
	if count < 1 || count > maxForks {
		return fault.New(fault.InvalidArgument, "the number of forks must be from 1 to %d, not %d", maxForks, count)
	}
	return nil
}

func (e *Engine) fork(
	ctx context.Context, node *history.Node, count int, reseed bool,
	restore func(ctx context.Context, index int) (*session.Session, error),
) (Sandboxes, error) {
	boxes := make(Sandboxes, count)
	group, ctx := errgroup.WithContext(ctx)
	// A clone spends much of its time waiting for its tasks, so more than one a core keeps the cores busy.
	group.SetLimit(2 * runtime.NumCPU())
	for index := range boxes {
		group.Go(func() (err error) {
			defer fault.Recover(&err)
			if err := ctx.Err(); err != nil {
				return err
			}
			restored, err := restore(ctx, index)
			if err != nil {
				return err
			}
			if reseed {
				restored.Reseed()
			}
			boxes[index], err = e.adopt(restored, node, node.Item.State().Network())
			return err
		})
	}
	if err := group.Wait(); err != nil {
		boxes.Discard()
		return nil, err
	}
	return boxes, nil
}
