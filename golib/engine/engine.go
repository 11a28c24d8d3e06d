// Package engine is the state manager. It knows which sandboxes and checkpoints a store has, with their names and
// ancestry, and moves sandboxes between checkpoints. Backends run the sandboxes, and keep the checkpoints' contents.
//
// Package api documents the calls.
package engine

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"maps"
	"slices"
	"sync"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/engine/backend"
	"deltabox/golib/engine/history"
	"deltabox/golib/fault"
)

// Engine is safe for concurrent use.
type Engine struct {
	history *history.Tree

	mu        sync.Mutex // guards the rest; held only for bookkeeping
	backends  []backend.Backend
	sandboxes map[*Sandbox]struct{}
	closed    bool
}

// New takes over the backends.
func New(backends ...backend.Backend) *Engine {
	return &Engine{history: history.New(), backends: backends, sandboxes: map[*Sandbox]struct{}{}}
}

func newID() string {
	var id [8]byte
	_, _ = rand.Read(id[:]) // it never fails
	return hex.EncodeToString(id[:])
}

// Backends gives them in the order that New took them in.
func (e *Engine) Backends() []backend.Backend {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.backends)
}

// Stats gives the counters.
func (e *Engine) Stats() (stats api.Stats, _ error) {
	for _, b := range e.Backends() {
		b.AddStats(&stats)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	stats.Sandboxes, stats.Checkpoints = int64(len(e.sandboxes)), int64(e.history.Len())
	return stats, nil
}

// Settle ends once no background work is left.
func (e *Engine) Settle() *call.Call[api.Nothing] {
	return call.Go(nil, func(ctx context.Context, _ call.Progress) (api.Nothing, error) {
		for _, b := range e.Backends() {
			if err := b.Settle(ctx); err != nil {
				return api.Nothing{}, err
			}
		}
		return api.Nothing{}, nil
	})
}

// Replace puts a new backend in the place of one that has died, whose sandboxes and checkpoints end.
func (e *Engine) Replace(dead, fresh backend.Backend) {
	e.mu.Lock()
	e.backends[slices.Index(e.backends, dead)] = fresh
	e.mu.Unlock()
	e.empty(dead)
	// Closing it waits for its urgent calls, and the caller may be one of them.
	fault.Go(func() { _ = dead.Close() }, nil)
}

// Close ends every sandbox and checkpoint, and then the backends.
func (e *Engine) Close() (err error) {
	e.mu.Lock()
	wasClosed := e.closed
	e.closed = true
	e.mu.Unlock()
	if wasClosed {
		return nil
	}
	for _, b := range e.Backends() {
		e.empty(b)
		err = errors.Join(err, b.Close())
	}
	return err
}

func (e *Engine) empty(of backend.Backend) {
	e.mu.Lock()
	sandboxes := slices.Collect(maps.Keys(e.sandboxes))
	e.mu.Unlock()
	for _, box := range sandboxes {
		if box.backend == of {
			box.Close()
		}
	}
	for _, c := range e.history.All() {
		if c.Backend == of {
			release(c)
		}
	}
}

// urgently makes a call of work that a caller waits for, and that background work must not compete with.
func urgently[T any](in backend.Backend, work func(context.Context) (T, error)) *call.Call[T] {
	return call.New[T](in.Busy(true)).Go(work)
}
