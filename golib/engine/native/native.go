// Package native is the backend that runs sandboxes on this machine's own kernel. It pairs the files and the processes
// of its drivers into checkpoints, and keeps those within the store's budget.
package native

import (
	"context"
	"errors"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine/backend"
	"deltabox/golib/engine/cache"
	"deltabox/golib/engine/idle"
	"deltabox/golib/engine/spare"
	"deltabox/golib/fault"
)

// Backend is a backend.Backend, which documents its methods.
type Backend struct {
	drivers   driver.Drivers
	scheduler idle.Scheduler
	spares    *spare.Pool
	cache     *cache.Cache
}

// New takes over the drivers.
func New(drivers driver.Drivers) *Backend {
	n := &Backend{drivers: drivers}
	checkpoints, spares := defaultBudgets()
	n.spares = spare.NewPool(drivers.Files, &n.scheduler, spares)
	n.cache = cache.New(drivers.Vault, &n.scheduler, n.spares, checkpoints)
	return n
}

func (n *Backend) SetBudget(memory int64, noSpares bool) {
	if memory != 0 {
		n.SetSpareMemory(spareShare(max(memory, 0)))
		n.cache.SetMemory(max(memory, 0))
	}
	if noSpares {
		n.SetSpareMemory(0)
	}
}

// SetSpareMemory sets the part of the budget that spares may take. Zero turns them off.
func (n *Backend) SetSpareMemory(bytes int64) { n.spares.SetMemory(bytes) }

func (n *Backend) AwaitRoom(ctx context.Context) error { return n.cache.AwaitRoom(ctx) }

func (n *Backend) AddStats(stats *api.Stats) {
	stats.Add(n.cache.Stats())
	stats.Add(n.spares.Stats())
}

func (n *Backend) Busy(urgent bool) (done func()) {
	if urgent {
		n.scheduler.BeginUrgent()
		return n.scheduler.EndUrgent
	}
	n.scheduler.Begin()
	return n.scheduler.End
}

func (n *Backend) Settle(ctx context.Context) error {
	if err := n.scheduler.Settle(ctx); err != nil {
		return err
	}
	return n.drivers.Settle(ctx)
}

// HasDied tells drivers that have gone from a call that merely failed.
func (n *Backend) HasDied(ctx context.Context, failure error) bool {
	return fault.Is(failure, fault.SandboxClosed) && ctx.Err() == nil && n.drivers.Settle(ctx) != nil && ctx.Err() == nil
}

func (n *Backend) Close() error {
	n.spares.SetMemory(0)
	// Closing the drivers first ends the calls that are inside them, which the background work waits for.
	return errors.Join(n.drivers.Close(), n.scheduler.Settle(context.Background()))
}

func (n *Backend) Load(
	ctx context.Context, hostPath string, progress call.Progress, admit func(driver.Metadata) backend.History,
) (backend.Checkpoint, error) {
	stored, metadata, err := n.drivers.Vault.Load(ctx, hostPath, progress)
	if err != nil {
		return nil, err
	}
	history := admit(metadata)
	if history == nil {
		stored.Release()
		return nil, nil
	}
	cached, err := n.cache.Load(ctx, history.ID(), stored)
	if err != nil {
		return nil, err
	}
	return &checkpoint{Checkpoint: cached, backend: n, history: history}, nil
}

func (n *Backend) List() ([]driver.Metadata, error) { return n.drivers.Vault.List() }

func (n *Backend) Metadata(id string) (driver.Metadata, error) { return n.drivers.Vault.Metadata(id) }

func (n *Backend) Persisted(history backend.History) (backend.Checkpoint, error) {
	return &checkpoint{Checkpoint: n.cache.Persisted(history.ID()), backend: n, history: history}, nil
}

func (n *Backend) Remove(id string) error { return n.drivers.Vault.Remove(id) }

func (n *Backend) Usage(held []backend.Checkpoint) (driver.Usage, error) {
	onDisk := map[string]driver.Stored{}
	for _, given := range held {
		if c, err := own(given); err == nil && c.Pinned() {
			onDisk[c.ID()] = c.Stored()
		}
	}
	return n.drivers.Vault.Usage(onDisk)
}

func (n *Backend) GC(ctx context.Context) (int64, error) {
	if err := n.scheduler.Finish(ctx); err != nil { // releases, among that work
		return 0, err
	}
	return n.drivers.Vault.GC(ctx)
}
