package engine

import (
	"cmp"
	"context"
	"slices"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine/backend"
	"deltabox/golib/engine/history"
	"deltabox/golib/fault"
)

// Persist ends once the checkpoint is safe on disk.
func (c Checkpoint) Persist() *call.Call[api.Nothing] {
	return holding(c, false, func(ctx context.Context, progress call.Progress) (none api.Nothing, err error) {
		if err := c.Recording.Acquire(ctx, 1); err != nil {
			return none, err
		}
		defer c.Recording.Release(1)
		if c.Released() {
			return none, ErrReleased
		}
		if err = c.Contents.Persist(ctx, progress); err == nil {
			c.SetPersisted(true)
		}
		return none, err
	})
}

// Save writes the checkpoint to one file.
func (c Checkpoint) Save(hostPath string) *call.Call[api.Nothing] {
	hostPath, err := backend.HostPath(hostPath)
	if err != nil {
		return call.Failed[api.Nothing](err)
	}
	return holding(c, false, func(ctx context.Context, progress call.Progress) (api.Nothing, error) {
		return api.Nothing{}, c.Contents.Save(ctx, hostPath, progress)
	})
}

// Remove is Release, but takes a persisted checkpoint off the disk. After a failure the checkpoint is as it was.
func (c Checkpoint) Remove() *call.Call[api.Nothing] {
	if c.Recording.TryAcquire(1) {
		defer c.Recording.Release(1)
		if released, persisted := c.Status(); released || !persisted {
			return call.Finished(api.Nothing{}, c.Release())
		}
	}
	return call.Go(c.Backend.Busy(false), func(ctx context.Context, _ call.Progress) (none api.Nothing, _ error) {
		_ = c.Recording.Acquire(context.WithoutCancel(ctx), 1)
		defer c.Recording.Release(1)
		if err := c.Backend.Remove(c.ID()); err != nil && !fault.Is(err, fault.CheckpointNotFound) {
			return none, err
		}
		c.SetPersisted(false)
		return none, c.Release()
	})
}

// LoadInto reads an archive of that backend's.
func (e *Engine) LoadInto(in backend.Backend, hostPath string) *call.Call[api.CheckpointInfo] {
	hostPath, err := backend.HostPath(hostPath)
	if err != nil {
		return call.Failed[api.CheckpointInfo](err)
	}
	return call.Go(in.Busy(false), func(ctx context.Context, progress call.Progress) (api.CheckpointInfo, error) {
		var c *history.Checkpoint
		contents, err := in.Load(ctx, hostPath, progress, func(metadata driver.Metadata) backend.History {
			if c, _ = e.withID(metadata.ID, []backend.Backend{in}); c != nil {
				if !c.Contents.Lost() {
					return nil
				}
				release(c)
			}
			c = e.history.Prepare(in, metadata, history.Loaded, nil)
			return c
		})
		if err != nil {
			return api.CheckpointInfo{}, err
		}
		if contents != nil {
			c.Contents = contents
			if c = e.history.Add(c); c.Contents != contents {
				contents.Release()
			}
		}
		info, err := Checkpoint{e, c}.Describe()
		info.Fresh = c.Contents == contents
		return info, err
	})
}

// inEach makes a call of work, which is run for each backend.
func inEach[T any](e *Engine, work func(context.Context, backend.Backend, *T) error) *call.Call[T] {
	return call.Go(nil, func(ctx context.Context, _ call.Progress) (result T, _ error) {
		for _, b := range e.backends {
			defer b.Busy(false)()
			if err := work(ctx, b, &result); err != nil {
				return result, err
			}
		}
		return result, nil
	})
}

// GC frees now what nothing needs on disk.
func (e *Engine) GC() *call.Call[api.Bytes] {
	return inEach(e, func(ctx context.Context, b backend.Backend, sum *api.Bytes) error {
		freed, err := b.GC(ctx)
		sum.Bytes += freed
		return err
	})
}

// Usage measures what is on disk.
func (e *Engine) Usage() *call.Call[api.Usage] {
	return inEach(e, func(_ context.Context, b backend.Backend, all *api.Usage) error {
		var held []backend.Checkpoint
		for _, c := range e.history.All() {
			if c.Backend == b && c.Contents.Hold() == nil {
				defer c.Contents.Done()
				held = append(held, c.Contents)
			}
		}
		usage, err := b.Usage(held)
		all.Bytes += usage.Total
		for id, size := range usage.Checkpoints {
			all.Sizes = append(all.Sizes, api.Size{ID: id, Bytes: size.Bytes, OwnBytes: size.Own})
		}
		for id, reason := range usage.Damaged {
			all.Damaged = append(all.Damaged, api.Damage{ID: id, Reason: reason})
		}
		slices.SortFunc(all.Sizes, func(a, b api.Size) int { return cmp.Compare(a.ID, b.ID) })
		slices.SortFunc(all.Damaged, func(a, b api.Damage) int { return cmp.Compare(a.ID, b.ID) })
		return err
	})
}

// RemoveDamaged removes a persisted checkpoint that Usage lists as damaged.
func (e *Engine) RemoveDamaged(id string) *call.Call[api.Nothing] {
	return call.Go(nil, func(context.Context, call.Progress) (none api.Nothing, unread error) {
		for _, b := range e.backends {
			if usage, err := b.Usage(nil); err != nil {
				unread = err
				continue
			} else if _, sound := usage.Checkpoints[id]; sound {
				return none, fault.New(fault.InvalidArgument, "checkpoint %s is not damaged", id)
			} else if _, damaged := usage.Damaged[id]; !damaged {
				continue
			}
			if err := b.Remove(id); err != nil {
				return none, err
			}
			if c := e.history.Get(id); c != nil {
				c.SetPersisted(false)
				release(c)
			}
			return none, nil
		}
		return none, cmp.Or(unread, fault.New(fault.CheckpointNotFound, "no damaged checkpoint has the id %q", id))
	})
}
