// Package engine is the state manager: it pairs the files and the processes of sandboxes into checkpoints,
// and moves sandboxes between them. It knows the mechanisms only through package driver.
//
// What can take long gives a *call.Call at once; each method says what the call gives.
package engine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine/cache"
	"deltabox/golib/engine/history"
	"deltabox/golib/engine/idle"
	"deltabox/golib/engine/spare"
	"deltabox/golib/fault"
)

// Engine manages the sandboxes and checkpoints of one pair of drivers. It is safe for concurrent use.
type Engine struct {
	drivers   driver.Drivers
	scheduler idle.Scheduler
	tree      *history.Tree
	spares    *spare.Pool
	keeper    *cache.Keeper

	mu        sync.Mutex // guards the rest; held only for bookkeeping
	sandboxes map[*Sandbox]struct{}
	lastOwner history.Owner
	closed    bool
}

// Stats are an engine's counters.
type Stats struct {
	cache.Stats
	SpareStats
	Sandboxes, Checkpoints int64
}

// SpareStats are those of its spares.
type SpareStats = spare.Stats

var errStoreClosed = fault.New(fault.SandboxClosed, "the store has been closed")

// New takes over the drivers.
func New(drivers driver.Drivers) *Engine {
	e := &Engine{drivers: drivers, tree: history.New(), sandboxes: map[*Sandbox]struct{}{}}
	images, spares := defaultBudgets()
	e.spares = spare.NewPool(drivers.Files, &e.scheduler, spares)
	e.keeper = cache.New(drivers.Vault, &e.scheduler, e.spares, images)
	return e
}

// SetMemory sets the budget for warm checkpoints and spares together.
func (e *Engine) SetMemory(bytes int64) {
	e.SetSpareMemory(spareShare(bytes))
	e.keeper.SetMemory(bytes)
}

// SetSpareMemory sets the part of the budget that spares may take. Zero turns them off.
func (e *Engine) SetSpareMemory(bytes int64) { e.spares.SetMemory(bytes) }

// Stats gives the counters.
func (e *Engine) Stats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	return Stats{e.keeper.Stats(), e.spares.Stats(), int64(len(e.sandboxes)), int64(e.tree.Len())}
}

// Settle returns once the spares are built, the budget is met and all teardown has finished.
func (e *Engine) Settle(ctx context.Context) error {
	if err := e.scheduler.Settle(ctx); err != nil {
		return err
	}
	return e.drivers.Settle(ctx)
}

// Close ends every sandbox and checkpoint, and then the drivers.
func (e *Engine) Close() error {
	e.mu.Lock()
	wasClosed := e.closed
	e.closed = true
	sandboxes := slices.Collect(maps.Keys(e.sandboxes))
	e.mu.Unlock()
	if wasClosed {
		return nil
	}
	e.spares.SetMemory(0)
	for _, box := range sandboxes {
		box.Close()
	}
	for _, node := range e.tree.All() {
		Checkpoint{e, node}.Release()
	}
	// Closing the drivers first ends the calls that are inside them, which the chores wait for.
	return errors.Join(e.drivers.Close(), e.scheduler.Settle(context.Background()))
}

// newCall makes a call that mostly waits for the workload.
func (e *Engine) newCall() *call.Call {
	e.scheduler.Begin()
	return call.New(e.scheduler.End)
}

// urgently runs work that a caller waits for, and that background work must not compete with.
func (e *Engine) urgently(work func(context.Context) (any, error)) *call.Call {
	e.scheduler.BeginUrgent()
	return call.New(e.scheduler.EndUrgent).Go(work)
}
