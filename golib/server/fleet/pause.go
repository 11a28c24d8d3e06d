package fleet

import (
	"context"
	"net/http"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/log"
	"deltabox/golib/server/running"
	"deltabox/golib/server/templates"
	"deltabox/golib/server/web"
)

// DefaultTimeout is a sandbox's unless its client names one.
const DefaultTimeout = 5 * time.Minute

func errPaused(id string) error {
	return web.Fail(http.StatusBadGateway, "a running sandbox %s was not found: it is paused", id)
}

// Pause stores the sandbox, and ends its processes. With filesOnly they do not come back.
func (b *Sandbox) Pause(ctx context.Context, filesOnly bool) error {
	return b.changeRunning(ctx, func(spec Spec, state *running.Sandbox) error {
		if _, paused := b.fleet.Count(); paused >= MaxPaused {
			return web.Fail(http.StatusTooManyRequests, "this server keeps %d paused sandboxes at most: kill some", MaxPaused)
		}
		return b.pause(ctx, spec, state, filesOnly)
	})
}

func (b *Sandbox) pause(ctx context.Context, spec Spec, state *running.Sandbox, filesOnly bool) error {
	err := state.Replace(errPaused(spec.ID), func() error {
		taken, err := state.Checkpoint("paused " + spec.ID).Within(ctx)
		if err != nil {
			return err
		}
		defer taken.Checkpoint.Release() //nolint:errcheck // it never fails
		spec.Paused, spec.FilesOnly, spec.End = taken.ID, filesOnly, time.Now()
		return b.fleet.shelf.Add(ctx, taken.Checkpoint, spec)
	})
	if err != nil {
		return err
	}
	b.close(state)
	b.become(spec, nil)
	b.fleet.options.Notify("paused", spec.ID)
	return nil
}

// Resumption says how a paused sandbox goes on.
type Resumption struct {
	Timeout   time.Duration
	FilesOnly bool
	Size      templates.Size
}

// Connect resumes a paused sandbox, or puts off the timeout of a running one.
func (b *Sandbox) Connect(ctx context.Context, how Resumption) (resumed bool, _ error) {
	if err := b.fleet.checkSize(how.Size); err != nil {
		return false, err
	}
	err := b.change(ctx, func(spec Spec, state *running.Sandbox) error {
		if resumed = state == nil; !resumed {
			b.setEnd(spec, state, how.Timeout, true)
			return nil
		}
		spec.FilesOnly, spec.Size = spec.FilesOnly || how.FilesOnly, sizeOver(how.Size, spec.Size)
		return b.resume(ctx, spec, how.Timeout)
	})
	return resumed, err
}

// resume removes what was stored. After a crash, that would pass for the state that the sandbox has since reached.
func (b *Sandbox) resume(ctx context.Context, spec Spec, timeout time.Duration) error {
	f := b.fleet
	stored, err := f.store.Find(nil, spec.Paused)
	if err != nil {
		return err
	}
	opened, err := f.start(1, func() (api.Sandboxes, error) {
		opened, err := stored.Checkpoint.Open(spec.ID, f.Bounds(spec.Wishes), spec.flags()).Within(ctx)
		if err == nil {
			if err = f.shelf.Remove(spec.Paused); err != nil {
				opened.Discard()
			}
		}
		return opened, err
	})
	if err != nil {
		return err
	}
	spec.Paused, spec.FilesOnly, spec.End = "", false, time.Now().Add(timeout)
	b.become(spec, opened[0])
	f.options.Notify("resumed", spec.ID)
	return nil
}

// SetRetention says how long it may stay paused. Zero is for ever.
func (b *Sandbox) SetRetention(ctx context.Context, retention time.Duration) error {
	return b.change(ctx, func(spec Spec, state *running.Sandbox) error {
		if spec.Retention = retention; state == nil {
			if err := b.fleet.shelf.Write(spec.Paused, spec); err != nil {
				return err
			}
		}
		b.set(spec, state)
		return nil
	})
}

// SetNetwork pauses the sandbox and resumes it under the new rules, so no connection outlasts the old ones.
func (b *Sandbox) SetNetwork(ctx context.Context, network Network) error {
	ctx = context.WithoutCancel(ctx) // or the sandbox would stay paused
	return b.changeRunning(ctx, func(spec Spec, state *running.Sandbox) error {
		network.HostMask = spec.Network.HostMask
		left := time.Until(spec.End)
		if err := b.pause(ctx, spec, state, false); err != nil {
			return err
		}
		changed := b.Spec()
		changed.Network = network
		err := b.resume(ctx, changed, left)
		if err != nil {
			log.Failure(log.WithSandbox(ctx, spec.ID), "resume a sandbox under its old rules", b.resume(ctx, b.Spec(), left))
		}
		return err
	})
}
