package cache

import (
	"container/list"
	"context"
	"sync"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/engine/idle"
	"deltabox/golib/fault"
	"deltabox/golib/log"
)

const (
	// recountRest keeps the counts that only the passing of time asks for to a small share of it.
	recountRest = 100
	// doubtShare is the part of the budget, as a divisor, that the sum may be short by before all are counted again.
	doubtShare = 10
	// recordBytes is what the engine and the helper hold for a cold checkpoint, with the slack of their collectors.
	recordBytes = 12 << 10
)

// Spares is the pool of them. Its methods are called with no lock held, except Bytes, which takes none.
type Spares interface {
	Bytes() int64
	Has(*Checkpoint) bool
	Forget(*Checkpoint)
}

// Cache evicts the least recently used checkpoints that do not fit its budget.
//
// Checkpoints share most of their pages, so what each costs is its proportional share, which the kernel counts by walking
// its page tables. That is slow, and changes whenever a sharer goes. So a new one is charged all that it could
// hold, and is measured only once the sum nears the budget; all are counted again when enough has changed.
type Cache struct {
	vault     func() driver.Vault // the driver is replaced if it dies
	scheduler *idle.Scheduler
	spares    Spares

	mu     sync.Mutex // guards the rest, and the checkpoints
	budget driver.Cost
	all    map[*Checkpoint]struct{} // until they are released
	warm   list.List                // of *warmth, the least recently used first
	used   driver.Cost
	// most is what the checkpoints would take if they shared nothing, and doubt is how far used may be short.
	most, doubt int64
	incoming    int64 // for the checkpoints that are being read
	colds       int64 // checkpoints on disk
	index       int64 // the vault's, when one was last added
	unmeasured  int
	recountAt   time.Time
	counts      api.Stats
	working     bool
	stepped     chan struct{} // closed and replaced after each step of the work
	failure     error         // why the work last stopped short
	warned      bool          // of a failure, since the budget was last met
}

// New makes a cache.
func New(vault func() driver.Vault, scheduler *idle.Scheduler, spares Spares, budget driver.Cost) *Cache {
	return &Cache{vault: vault, scheduler: scheduler, spares: spares, budget: budget, all: map[*Checkpoint]struct{}{}, stepped: make(chan struct{})}
}

// SetMemory changes the budget's bytes.
func (k *Cache) SetMemory(bytes int64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.budget.Bytes = bytes
	k.review()
}

// Stats gives the counters.
func (k *Cache) Stats() api.Stats {
	k.mu.Lock()
	defer k.mu.Unlock()
	stats := k.counts
	stats.MemoryBudget, stats.Warm, stats.WarmBytes = k.budget.Bytes, int64(k.warm.Len()), k.used.Bytes
	stats.ColdBytes = k.coldBytes()
	return stats
}

// admit, dismiss and the other methods without a capital need the lock.
func (k *Cache) admit(c *Checkpoint, processes driver.SavedProcesses) {
	c.warm = &inMemory{checkpoint: c, processes: processes, cost: processes.Costs().Held}
	c.warm.place = k.warm.PushBack(c.warm)
	k.used.Bytes, k.used.Tasks = k.used.Bytes+c.warm.cost.Bytes, k.used.Tasks+c.warm.cost.Tasks
	c.size = c.warm.cost.Bytes
	k.most += c.size
	k.unmeasured++
	k.review()
}

// chargeInFull charges a checkpoint in full again, until it is next measured.
func (k *Cache) chargeInFull(w *inMemory) {
	if w.measured && w.place != nil {
		k.used.Bytes += w.checkpoint.size - w.cost.Bytes
		w.cost.Bytes, w.measured = w.checkpoint.size, false
		k.unmeasured++
	}
}

// makeCold gives the processes to release, unless that is left to a borrower.
func (k *Cache) makeCold(c *Checkpoint) driver.SavedProcesses {
	w := c.warm
	if w == nil {
		return nil
	}
	k.warm.Remove(w.place)
	c.warm, w.place = nil, nil
	k.used.Bytes, k.used.Tasks = k.used.Bytes-w.cost.Bytes, k.used.Tasks-w.cost.Tasks
	k.most -= w.checkpoint.size
	if w.measured {
		k.doubt += w.cost.Bytes // its share falls to the others
	} else {
		k.unmeasured--
	}
	if w.borrowers > 0 {
		return nil
	}
	return w.processes
}

func (k *Cache) coldBytes() int64 { return k.colds*recordBytes + k.index }

// room charges what is on disk up to half the budget. No eviction frees that, so more would only stall the search.
func (k *Cache) room() int64 {
	return max(k.budget.Bytes-min(k.coldBytes(), k.budget.Bytes/2)-k.spares.Bytes()-k.incoming, 0)
}

// next chooses a step, or nil. Eviction starts short of the budget, so that a checkpoint seldom has to wait.
func (k *Cache) next() func() error {
	room := k.room()
	high := room - room/8
	switch {
	case k.used.Tasks > k.budget.Tasks-k.budget.Tasks/8:
		return k.eviction()
	case k.most <= high:
		return nil
	case k.unmeasured > 0 && k.used.Bytes > high-room/8:
		return k.measurement(false)
	case k.doubt > room/doubtShare && k.used.Bytes+k.doubt > high,
		k.warm.Len() > k.unmeasured && time.Now().After(k.recountAt): // sandboxes let go of shared pages too
		return k.measurement(true)
	case k.used.Bytes > high:
		return k.eviction()
	default:
		return nil
	}
}

// review starts the work if there is any.
func (k *Cache) review() {
	if !k.working && k.failure == nil && k.next() != nil {
		k.working = true
		k.scheduler.Now(k.work)
	}
}

func (k *Cache) work() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for k.working {
		step := k.next()
		if step != nil {
			k.mu.Unlock()
			err := guarded(step)
			k.mu.Lock()
			if k.failure = err; !k.warned && !fault.Is(err, fault.SandboxClosed) { // as when the store is closing
				log.Failure(context.Background(), "keeping checkpoints within the memory budget", err)
			}
			k.warned = err != nil || k.warned && k.next() != nil
		}
		k.working = step != nil && k.failure == nil
		close(k.stepped)
		k.stepped = make(chan struct{})
	}
}

func guarded(step func() error) (err error) {
	defer fault.Recover(&err)
	return step()
}

func (k *Cache) measurement(all bool) func() error {
	return func() error {
		start := time.Now()
		k.mu.Lock()
		var chosen []*inMemory
		for place := k.warm.Back(); place != nil && (all || len(chosen) < k.unmeasured); place = place.Prev() {
			if w, _ := place.Value.(*inMemory); all || !w.measured {
				chosen = append(chosen, w)
			}
		}
		if all {
			k.doubt = 0
		}
		k.mu.Unlock()
		for _, w := range chosen {
			share, err := w.processes.Memory()
			if err != nil && !fault.Is(err, fault.CheckpointNotFound) {
				return err
			}
			if k.spares.Has(w.checkpoint) { // which has an equal share of the same pages
				share = min(2*share, w.processes.Costs().Held.Bytes)
			}
			k.charge(w, share)
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		if len(chosen) >= k.warm.Len() || all {
			k.recountAt = time.Now().Add(max(recountRest*time.Since(start), time.Second))
		}
		return nil
	}
}

// charge takes the lock.
func (k *Cache) charge(w *inMemory, share int64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if w.place == nil {
		return
	}
	if !w.measured {
		// Its newest pages are still shared with the sandbox, which will soon write them again.
		share, w.measured = max(min(2*share, w.checkpoint.size), share), true
		k.unmeasured--
	}
	k.used.Bytes += share - w.cost.Bytes
	w.cost.Bytes = share
}

func (k *Cache) eviction() func() error {
	for place := k.warm.Front(); place != nil; place = place.Next() {
		if w, _ := place.Value.(*inMemory); w.borrowers == 0 && !w.stuck && !w.checkpoint.released {
			return func() error { return k.evict(w) }
		}
	}
	return nil
}

// evict takes the lock. A fault of one checkpoint leaves it in memory; a fault of the store stops the work.
func (k *Cache) evict(w *inMemory) error {
	if w.checkpoint.Hold() != nil {
		return nil // it has been released, and so needs no evicting
	}
	defer w.checkpoint.Done()
	err := w.checkpoint.Evict(context.Background())
	if fault.Is(err, fault.UnsupportedState) || fault.Is(err, fault.CorruptCheckpoint) || fault.Is(err, fault.Internal) {
		log.Failure(context.Background(), "evicting checkpoint "+w.checkpoint.id, err)
		w.checkpoint.set(func() { w.stuck = true })
		return nil
	}
	return err
}

// makeRoom takes the lock, and keeps room for a checkpoint until done is called with the lock held.
// A full disk must not stop a rollback.
func (k *Cache) makeRoom(ctx context.Context, c *Checkpoint) (done func()) {
	var size int64
	c.set(func() { size, k.incoming = c.size, k.incoming+c.size })
	_ = k.AwaitRoom(ctx)
	return func() { k.incoming, size = k.incoming-size, 0 }
}

// AwaitRoom returns once the checkpoints are within the budget, or nothing more can be evicted.
// After a failure, such as a full disk, this is what tries again.
func (k *Cache) AwaitRoom(ctx context.Context) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	over := func() bool {
		return k.used.Bytes+min(k.doubt, k.room()/doubtShare) > k.room() || k.used.Tasks > k.budget.Tasks
	}
	k.failure = nil
	for k.review(); k.working && over(); {
		stepped := k.stepped
		k.mu.Unlock()
		select {
		case <-stepped:
		case <-ctx.Done():
		}
		if k.mu.Lock(); ctx.Err() != nil {
			return ctx.Err()
		}
	}
	if k.failure != nil && over() {
		return fault.New(fault.From(k.failure).Code, "the store's memory budget is used up, and no checkpoint can go to disk: %w", k.failure)
	}
	return nil
}
