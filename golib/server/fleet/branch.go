package fleet

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/fault"
	"deltabox/golib/server/running"
	"deltabox/golib/server/templates"
	"deltabox/golib/server/web"
)

// MaxCheckpoints bounds those of one sandbox.
const MaxCheckpoints = 10_000

// Checkpoint is one that is not persisted. It lasts as long as the sandbox that took it, and the server.
type Checkpoint struct {
	api.Checkpoint
	Sandbox  string
	defaults running.Defaults
}

// Fork makes count sandboxes in this one's present state, or none.
func (b *Sandbox) Fork(ctx context.Context, count int, timeout time.Duration) (forks []*Sandbox, _ error) {
	flags := api.ForkReseed
	if b.fleet.options.MicroVM {
		flags |= api.ForkIsolate
	}
	err := b.changeRunning(ctx, func(spec Spec, state *running.Sandbox) error {
		opened, err := b.fleet.start(count, func() (api.Sandboxes, error) { return state.Fork(count, flags).Within(ctx) })
		spec.Timeout, spec.Request = timeout, ""
		for _, fork := range opened {
			forks = append(forks, b.fleet.addNew("forked", spec, fork))
		}
		return err
	})
	return forks, err
}

// Snapshot stores its present state as a template.
func (b *Sandbox) Snapshot(ctx context.Context, name string, filesOnly bool) (version templates.Version, _ error) {
	if err := b.fleet.catalog.CheckSnapshot(name); err != nil {
		return version, err
	}
	err := b.changeRunning(ctx, func(spec Spec, state *running.Sandbox) error {
		taken, err := state.Checkpoint("snapshot of " + spec.ID).Within(ctx)
		if err != nil {
			return err
		}
		version = templates.Version{Name: name, Sandbox: spec.ID, Defaults: spec.passedOn(), Size: spec.Size, FilesOnly: filesOnly}
		version, err = b.fleet.catalog.AddSnapshot(ctx, taken.Checkpoint, version)
		return err
	})
	return version, err
}

// Checkpoint keeps its present state in memory.
func (b *Sandbox) Checkpoint(ctx context.Context, name string) (made Checkpoint, _ error) {
	err := b.changeRunning(ctx, func(spec Spec, state *running.Sandbox) error {
		if len(b.checkpoints) >= MaxCheckpoints {
			return web.Fail(http.StatusTooManyRequests, "a sandbox can have %d checkpoints: delete some", MaxCheckpoints)
		}
		taken, err := state.Checkpoint(name).Within(ctx)
		if err != nil {
			return err
		}
		made = Checkpoint{taken.Checkpoint, spec.ID, spec.passedOn()}
		b.checkpoints[taken.ID] = struct{}{}
		b.fleet.mu.Lock()
		defer b.fleet.mu.Unlock()
		b.fleet.checkpoints[taken.ID] = made
		return nil
	})
	return made, err
}

// Release gives up one of its checkpoints.
func (b *Sandbox) Release(ctx context.Context, id string) error {
	return b.change(ctx, func(spec Spec, _ *running.Sandbox) error {
		if _, own := b.checkpoints[id]; !own {
			return web.Fail(http.StatusNotFound, "sandbox %s has no checkpoint %.64q", spec.ID, id)
		}
		b.release(id)
		return nil
	})
}

func (b *Sandbox) release(id string) {
	f := b.fleet
	f.mu.Lock()
	checkpoint := f.checkpoints[id]
	delete(f.checkpoints, id)
	f.mu.Unlock()
	delete(b.checkpoints, id)
	_ = checkpoint.Release() // it never fails
}

// Checkpoints lists those of all the sandboxes.
func (f *Fleet) Checkpoints() []Checkpoint {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Values(f.checkpoints))
}

// Head is the checkpoint that its present state grew from, or nil.
func (b *Sandbox) Head() api.Checkpoint {
	spec, state := b.present()
	if state != nil {
		return state.Head()
	}
	stored, _ := b.fleet.store.Find(nil, spec.Paused) // or it has just been resumed or killed
	return stored.Parent
}

// find takes the id of a checkpoint, or a template as Create does. It never gives another program's checkpoint, which
// may show files of the host.
func (f *Fleet) find(ctx context.Context, reference string) (templates.Version, api.Checkpoint, error) {
	f.mu.Lock()
	own, found := f.checkpoints[reference]
	f.mu.Unlock()
	if found {
		return templates.Version{Checkpoint: reference, Defaults: own.defaults}, own.Checkpoint, nil
	}
	return f.catalog.Find(ctx, reference)
}

// Rollback goes to a checkpoint, a snapshot or a template. The sandbox keeps its id, token, timeout, network and limits.
func (b *Sandbox) Rollback(ctx context.Context, reference string, filesOnly bool) error {
	version, checkpoint, err := b.fleet.find(ctx, reference)
	if err != nil {
		return err
	}
	return b.changeRunning(ctx, func(spec Spec, state *running.Sandbox) error {
		move := state.Rollback
		if filesOnly || version.FilesOnly {
			move = state.RollbackFiles
		}
		err := state.Replace(fault.New(fault.RolledBack, "the sandbox was rolled back during the request"), func() error {
			_, err := move(checkpoint).Within(ctx)
			return err
		})
		if err == nil {
			spec.Inherited = version.Defaults
			b.become(spec, state.Sandbox)
			b.fleet.options.Notify("rolled back", spec.ID)
		}
		return err
	})
}

// Diff compares its workspace with a checkpoint's, a snapshot's or a template's, or by default with how it began.
func (b *Sandbox) Diff(ctx context.Context, reference string) (diff api.Diff, err error) {
	var since api.Checkpoint
	if origin := b.Spec().Origin; reference != "" {
		_, since, err = b.fleet.find(ctx, reference)
	} else if origin != "" {
		var found api.CheckpointInfo
		if found, err = b.fleet.store.Find(nil, origin); fault.Is(err, fault.CheckpointNotFound) {
			err = web.Fail(http.StatusNotFound, "the template that the sandbox began in has been deleted: name another in `since`")
		}
		since = found.Checkpoint
	}
	if err != nil {
		return diff, err
	}
	var state *running.Sandbox
	if err := b.changeRunning(ctx, func(_ Spec, present *running.Sandbox) error { state = present; return nil }); err != nil {
		return diff, err
	}
	return running.Call(ctx, state, func() *call.Call[api.Diff] { return state.Diff(since) })
}
