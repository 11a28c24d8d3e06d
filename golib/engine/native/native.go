// Package native is the backend that runs sandboxes on this machine's own kernel. It pairs the files and the processes
// of its drivers into checkpoints, and keeps those within the store's budget.
package native

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/engine/backend/roster"
	"deltabox/golib/engine/cache"
	"deltabox/golib/engine/idle"
	"deltabox/golib/engine/spare"
	"deltabox/golib/sys/quota"
)

// Backend is a backend.Backend, which documents its methods.
type Backend struct {
	scheduler idle.Scheduler
	spares    *spare.Pool
	cache     *cache.Cache
	tasks     quota.Counter
	roster    roster.Roster

	open    func() (driver.Drivers, error)
	current atomic.Pointer[driver.Drivers]
	closed  atomic.Bool
	// replacing is held whole while dead drivers are replaced, and shared by the calls that add to the cache.
	replacing sync.RWMutex
}

// New opens drivers, and does so again whenever they have died.
func New(open func() (driver.Drivers, error)) (*Backend, error) {
	n := &Backend{open: open}
	drivers, err := n.openDrivers()
	if err != nil {
		return nil, err
	}
	n.tasks = quota.OpenCounter()
	n.current.Store(&drivers)
	checkpoints, spares := defaultBudgets()
	n.spares = spare.NewPool(func() driver.Files { return n.drivers().Files }, &n.scheduler, spares)
	n.cache = cache.New(func() driver.Vault { return n.drivers().Vault }, &n.scheduler, n.spares, checkpoints)
	return n, nil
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
	return n.survive(func(d *driver.Drivers) error { return d.Settle(ctx) })
}

func (n *Backend) Close() error {
	n.spares.SetMemory(0)
	n.closed.Store(true)
	defer n.tasks.Close()
	// Closing the drivers first ends the calls that are inside them, which the background work waits for.
	err := n.drivers().Close()
	n.replacing.Lock()
	last := n.drivers() // new ones may have been on their way
	n.replacing.Unlock()
	return errors.Join(err, last.Close(), n.scheduler.Settle(context.Background()))
}
