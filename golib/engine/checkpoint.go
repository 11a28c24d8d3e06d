package engine

import (
	"context"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine/history"
	"deltabox/golib/fault"
)

// Checkpoint is an api.Checkpoint. It is a value: two that name the same checkpoint are equal.
type Checkpoint struct {
	engine *Engine
	*history.Checkpoint
}

// ErrReleased is what a released checkpoint's calls fail with.
var ErrReleased = fault.New(fault.CheckpointNotFound, "the checkpoint has been released")

// Checkpoint saves the present state. The name may be empty.
func (b *Sandbox) Checkpoint(name string) *call.Call[api.NewCheckpoint] {
	return urgently(b.backend, func(ctx context.Context) (api.NewCheckpoint, error) {
		if err := b.backend.AwaitRoom(ctx); err != nil {
			return api.NewCheckpoint{}, err
		}
		made, err := b.checkpoint(ctx, name, false)
		if err != nil {
			return api.NewCheckpoint{}, err
		}
		info := api.NewCheckpoint(made.describe(true))
		info.Fresh = true
		return info, nil
	})
}

// checkpoint keeps one that is only forFork out of the tree.
func (b *Sandbox) checkpoint(ctx context.Context, name string, forFork bool) (_ Checkpoint, err error) {
	if err := b.changing.Acquire(ctx, 1); err != nil {
		return Checkpoint{}, err
	}
	defer b.changing.Release(1)
	made := b.engine.history.Prepare(b.backend, driver.Metadata{ID: newID(), Name: name, Created: time.Now().UnixNano()}, b.id, b.head.Load())
	if made.Contents, err = b.running.Checkpoint(b.logged(ctx), made, forFork); err != nil {
		return Checkpoint{}, err
	}
	if !forFork {
		b.head.Store(b.engine.history.Add(made))
	}
	return Checkpoint{b.engine, made}, nil
}

// own takes a checkpoint that a caller has passed.
func (e *Engine) own(given api.Checkpoint) (Checkpoint, error) {
	if c, is := given.(Checkpoint); is && c.engine == e {
		return c, nil
	}
	return Checkpoint{}, fault.New(fault.CheckpointNotFound, "checkpoint %s is in another store", given.ID())
}

// Describe says what is known of it now.
func (c Checkpoint) Describe() (api.CheckpointInfo, error) {
	if c.Released() {
		return api.CheckpointInfo{}, ErrReleased
	}
	return c.describe(c.Contents.Warm()), nil
}

func (c Checkpoint) describe(warm bool) api.CheckpointInfo {
	info := api.CheckpointInfo{Checkpoint: c, ID: c.ID(), Name: c.Name, Created: time.Unix(0, c.Created), Warm: warm}
	_, info.Persisted = c.Status()
	if parent := c.engine.parentOf(c.Checkpoint); parent != nil {
		info.Parent = Checkpoint{c.engine, parent}
	}
	return info
}

// holding makes a call of work, for which it holds the checkpoint.
func holding[T any](c Checkpoint, urgent bool, work func(context.Context, call.Progress) (T, error)) *call.Call[T] {
	if err := c.Contents.Hold(); err != nil {
		return call.Failed[T](err)
	}
	return call.Go(c.Backend.Busy(urgent), func(ctx context.Context, progress call.Progress) (T, error) {
		defer c.Contents.Done()
		return work(ctx, progress)
	})
}

// Memory measures its present share of the bytes that it holds with other checkpoints and sandboxes.
func (c Checkpoint) Memory() *call.Call[api.Bytes] {
	return holding(c, false, func(ctx context.Context, _ call.Progress) (api.Bytes, error) {
		bytes, err := c.Contents.Memory(ctx)
		return api.Bytes{Bytes: bytes}, err
	})
}

// Evict frees its memory.
func (c Checkpoint) Evict() *call.Call[api.Nothing] {
	return holding(c, false, func(ctx context.Context, _ call.Progress) (api.Nothing, error) {
		return api.Nothing{}, c.Contents.Evict(ctx)
	})
}

// Released reports whether the checkpoint has been given up, by itself or with its store.
func (c Checkpoint) Released() bool {
	released, _ := c.Status()
	return released
}

// Release gives the checkpoint up, and never fails.
func (c Checkpoint) Release() error {
	release(c.Checkpoint)
	return nil
}

func release(c *history.Checkpoint) {
	c.Forget()
	c.Contents.Release()
}
