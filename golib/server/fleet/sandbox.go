package fleet

import (
	"context"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"deltabox/golib/api"
	"deltabox/golib/fault"
	"deltabox/golib/log"
	"deltabox/golib/server/running"
	"deltabox/golib/server/web"
)

// Sandbox lasts from its create to its kill, through pauses and rollbacks. It is safe for concurrent use.
type Sandbox struct {
	fleet *Fleet
	// changing orders the calls that change it or copy it, and guards killed and checkpoints.
	changing    *semaphore.Weighted
	killed      bool
	checkpoints map[string]struct{}

	mu    sync.Mutex // guards the rest, which only the holder of changing writes
	spec  Spec
	state *running.Sandbox // nil while it is paused
	timer *time.Timer
}

func newSandbox(f *Fleet) *Sandbox {
	return &Sandbox{fleet: f, changing: semaphore.NewWeighted(1), checkpoints: map[string]struct{}{}}
}

// Spec describes it as it is now.
func (b *Sandbox) Spec() Spec {
	spec, _ := b.present()
	return spec
}

func (b *Sandbox) present() (Spec, *running.Sandbox) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.spec, b.state
}

// become begins a new state, which is a paused one if opened is nil.
func (b *Sandbox) become(spec Spec, opened api.Sandbox) {
	var state *running.Sandbox
	if opened != nil {
		state = running.New(opened, spec.defaults())
	}
	b.set(spec, state)
}

func (b *Sandbox) set(spec Spec, state *running.Sandbox) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.spec, b.state = spec, state; b.timer != nil {
		b.timer.Stop()
	}
	if expiry := spec.Expiry(); !expiry.IsZero() {
		b.timer = time.AfterFunc(time.Until(expiry), func() { fault.Go(b.expire, nil) })
	}
}

// change gives work the sandbox to itself. state is nil if it is paused.
func (b *Sandbox) change(ctx context.Context, work func(spec Spec, state *running.Sandbox) error) error {
	if err := b.changing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer b.changing.Release(1)
	if b.killed {
		return NotFound(http.StatusNotFound, b.Spec().ID)
	}
	return work(b.present())
}

// changeRunning is change, but refuses a paused sandbox.
func (b *Sandbox) changeRunning(ctx context.Context, work func(spec Spec, state *running.Sandbox) error) error {
	return b.change(ctx, func(spec Spec, state *running.Sandbox) error {
		if state == nil {
			return web.Fail(http.StatusConflict, "sandbox %s is paused: connect to it first", spec.ID)
		}
		return work(spec, state)
	})
}

// Running gives its present state. A paused sandbox has none, unless wake is set and it resumes by itself.
func (b *Sandbox) Running(ctx context.Context, wake bool) (found *running.Sandbox, _ error) {
	if _, state := b.present(); state != nil && state.Ended() == nil {
		return state, nil
	}
	err := b.change(ctx, func(spec Spec, state *running.Sandbox) (err error) {
		if state == nil && wake && spec.AutoResume {
			err = b.resume(ctx, spec, max(spec.Timeout, DefaultTimeout))
		} else if state == nil {
			err = errPaused(spec.ID)
		}
		_, found = b.present()
		return err
	})
	return found, err
}

// SetTimeout counts from now. With onlyLater, it never brings the end nearer.
func (b *Sandbox) SetTimeout(ctx context.Context, timeout time.Duration, onlyLater bool) error {
	return b.changeRunning(ctx, func(spec Spec, state *running.Sandbox) error {
		b.setEnd(spec, state, timeout, onlyLater)
		return nil
	})
}

func (b *Sandbox) setEnd(spec Spec, state *running.Sandbox, timeout time.Duration, onlyLater bool) {
	if end := time.Now().Add(timeout); !onlyLater || end.After(spec.End) {
		spec.End = end
		b.set(spec, state)
	}
}

// Kill ends a running sandbox, or removes a paused one. Its snapshots stay.
func (b *Sandbox) Kill(ctx context.Context) error {
	return b.change(ctx, func(spec Spec, state *running.Sandbox) error { return b.kill("killed", spec, state) })
}

func (b *Sandbox) kill(event string, spec Spec, state *running.Sandbox) error {
	if state != nil {
		state.End(NotFound(http.StatusBadGateway, spec.ID))
		b.close(state)
	} else if err := b.fleet.shelf.Remove(spec.Paused); err != nil {
		return err
	}
	b.killed, spec.End, spec.Retention = true, time.Time{}, 0
	b.set(spec, nil)
	b.fleet.forget(spec)
	for id := range b.checkpoints {
		b.release(id)
	}
	b.fleet.options.Notify(event, spec.ID)
	return nil
}

func (b *Sandbox) close(state *running.Sandbox) {
	state.Close()
	b.fleet.stopped(1)
}

// retryAfter is how long a sandbox runs on when its pause has failed. Killing it would lose what it was to keep.
const retryAfter = time.Minute

func (b *Sandbox) expire() {
	ctx := log.WithSandbox(context.Background(), b.Spec().ID)
	_ = b.change(ctx, func(spec Spec, state *running.Sandbox) error { // it fails only if the sandbox has been killed
		switch expiry := spec.Expiry(); {
		case expiry.IsZero() || time.Until(expiry) > 0:
			b.set(spec, state) // it has changed meanwhile, or the wall clock has
		case state == nil || !spec.AutoPause:
			log.Failure(ctx, "end a sandbox at its timeout", b.kill("expired", spec, state))
		default:
			err := b.pause(ctx, spec, state, spec.PauseFilesOnly)
			if log.Failure(ctx, "pause a sandbox at its timeout", err); fault.Is(err, fault.SandboxClosed) {
				return b.kill("expired", spec, state)
			} else if err != nil {
				b.setEnd(spec, state, retryAfter, false)
			}
		}
		return nil
	})
}
