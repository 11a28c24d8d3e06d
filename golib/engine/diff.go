package engine

import (
	"context"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/engine/backend"
)

// Diff compares the workspace with a checkpoint's, or with its start if that is nil.
func (b *Sandbox) Diff(since api.Checkpoint) *call.Call[api.Diff] { return b.diff(since, api.Scope{}) }

// RawDiff is Diff with no say for git.
func (b *Sandbox) RawDiff(since api.Checkpoint, options api.RawDiffOptions) *call.Call[api.Diff] {
	return b.diff(since, api.Scope{Raw: true, Paths: options.Paths})
}

func (b *Sandbox) diff(since api.Checkpoint, scope api.Scope) *call.Call[api.Diff] {
	compare := b.running.BeginDiff(scope)
	return call.Go(b.backend.Busy(false), func(ctx context.Context, _ call.Progress) (api.Diff, error) {
		return b.engine.diff(b.logged(ctx), compare, since)
	})
}

// Diff is the same for a checkpoint's workspace.
func (c Checkpoint) Diff(since api.Checkpoint) *call.Call[api.Diff] {
	return holding(c, false, func(ctx context.Context, _ call.Progress) (api.Diff, error) {
		return c.engine.diff(ctx, c.Contents.Diff, since)
	})
}

func (e *Engine) diff(ctx context.Context, compare backend.Diff, since api.Checkpoint) (diff api.Diff, err error) {
	var earlier backend.Checkpoint
	if since != nil {
		c, err := e.own(since)
		if err == nil {
			err = c.Contents.Hold()
		}
		if err != nil {
			return diff, err
		}
		defer c.Contents.Done()
		earlier = c.Contents
	}
	return compare(ctx, earlier)
}
