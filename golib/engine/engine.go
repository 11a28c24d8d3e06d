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
)

// Engine is safe for concurrent use.
type Engine struct {
	history  *history.Tree
	backends []backend.Backend

	mu        sync.Mutex          // guards the rest; held only for bookkeeping
	sandboxes map[string]*Sandbox // by id
	closed    bool
}

// New takes over the backends.
func New(backends ...backend.Backend) *Engine {
	return &Engine{history: history.New(), backends: backends, sandboxes: map[string]*Sandbox{}}
}

func newID() string {
	var id [8]byte
	_, _ = rand.Read(id[:]) // it never fails
	return hex.EncodeToString(id[:])
}

// Backends gives them in the order that New took them in.
func (e *Engine) Backends() []backend.Backend { return e.backends }

// Stats gives the counters.
func (e *Engine) Stats() (stats api.Stats, _ error) {
	for _, b := range e.backends {
		b.AddStats(&stats)
	}
	stats.Checkpoints = int64(len(e.kept()))
	e.mu.Lock()
	defer e.mu.Unlock()
	stats.Sandboxes = int64(len(e.sandboxes))
	return stats, nil
}

// kept lists the checkpoints, oldest first, but for the lost ones. Those stay in the tree, lest their names find older ones.
func (e *Engine) kept() []*history.Checkpoint {
	return slices.DeleteFunc(e.history.All(), func(c *history.Checkpoint) bool { return c.Contents.Lost() })
}

// Settle ends once no background work is left.
func (e *Engine) Settle() *call.Call[api.Nothing] {
	return call.Go(nil, func(ctx context.Context, _ call.Progress) (api.Nothing, error) {
		for _, b := range e.backends {
			if err := b.Settle(ctx); err != nil {
				return api.Nothing{}, err
			}
		}
		return api.Nothing{}, nil
	})
}

// Close ends every sandbox and checkpoint, and then the backends.
func (e *Engine) Close() (err error) {
	e.mu.Lock()
	wasClosed, sandboxes := e.closed, slices.Collect(maps.Values(e.sandboxes))
	e.closed = true
	e.mu.Unlock()
	if wasClosed {
		return nil
	}
	for _, box := range sandboxes {
		box.Close()
	}
	for _, c := range e.history.All() {
		release(c)
	}
	for _, b := range e.backends {
		err = errors.Join(err, b.Close())
	}
	return err
}

// urgently makes a call of work that a caller waits for, and that background work must not compete with.
func urgently[T any](in backend.Backend, work func(context.Context) (T, error)) *call.Call[T] {
	return call.New[T](in.Busy(true)).Go(work)
}
