// Package cache holds the contents of checkpoints: in memory while they are warm, and on disk beyond the budget.
package cache

import (
	"container/list"
	"context"

	"golang.org/x/sync/semaphore"

	"deltabox/golib/driver"
	"deltabox/golib/engine/session"
	"deltabox/golib/fault"
)

// Checkpoint is the contents of one. Its methods are safe for concurrent use.
type Checkpoint struct {
	cache    *Cache
	id       string
	describe func() driver.Metadata
	// making is held while it is written to disk or read back.
	making *semaphore.Weighted

	// The cache's lock guards the rest. Another program's checkpoint starts with none of them.
	users    int
	released bool
	lost     bool // it was only in the memory of drivers that have died
	files    driver.SavedFiles
	state    *session.State
	warm     *inMemory
	cold     driver.StoredProcesses
	stored   driver.StoredCheckpoint
	size     int64 // the most that its processes held when it was last warm
}

// inMemory is saved processes in memory. It outlasts its eviction until its borrowers have done.
type inMemory struct {
	checkpoint         *Checkpoint
	processes          driver.SavedProcesses
	borrowers          int
	cost               driver.Cost
	measured, restored bool
	stuck              bool          // it cannot be written, or is not worth that
	place              *list.Element // nil once it is evicted
}

func (k *Cache) newCheckpoint(id string, describe func() driver.Metadata) *Checkpoint {
	c := &Checkpoint{cache: k, id: id, describe: describe, making: semaphore.NewWeighted(1)}
	c.set(func() { k.all[c] = struct{}{} })
	return c
}

// Add takes over a new checkpoint's contents. describe gives what is stored with them. One that is about to be
// released should stayWarm.
func (k *Cache) Add(id string, describe func() driver.Metadata, contents session.Contents, stayWarm bool) *Checkpoint {
	c := k.newCheckpoint(id, describe)
	k.mu.Lock()
	defer k.mu.Unlock()
	c.files, c.state = contents.Files, contents.State
	k.admit(c, contents.Processes)
	c.warm.stuck = stayWarm
	if contents.Processes.Costs().Lightweight {
		k.counts.Lightweight++
	}
	return c
}

// Persisted stands for a checkpoint that has a record. Nothing is read until it is needed.
func (k *Cache) Persisted(id string, describe func() driver.Metadata) *Checkpoint {
	return k.newCheckpoint(id, describe)
}

// Load takes over a stored checkpoint, and proves that it is sound. Its files are of use even where its processes cannot run.
func (k *Cache) Load(ctx context.Context, id string, describe func() driver.Metadata, stored driver.StoredCheckpoint) (*Checkpoint, error) {
	c := k.newCheckpoint(id, describe)
	c.set(func() { c.stored = stored })
	err := c.whileMaking(ctx, func() error { return c.openProcesses(ctx) })
	if err != nil && (c.files == nil || !fault.Is(err, fault.HostUnsupported)) {
		c.Release()
		return nil, err
	}
	return c, nil
}

// Metadata is what is stored with it.
func (c *Checkpoint) Metadata() driver.Metadata { return c.describe() }

// ID is the checkpoint's.
func (c *Checkpoint) ID() string { return c.id }

// Hold keeps the contents until Done, even if the checkpoint is released meanwhile. The other methods need it.
func (c *Checkpoint) Hold() error {
	c.cache.mu.Lock()
	defer c.cache.mu.Unlock()
	if c.released {
		return fault.New(fault.CheckpointNotFound, "checkpoint %s has been released", c.id)
	}
	c.users++
	return nil
}

// Done ends a Hold.
func (c *Checkpoint) Done() { c.update(func() { c.users-- }) }

// Release gives the checkpoint up. A second call does nothing.
func (c *Checkpoint) Release() { c.update(func() { c.released = true }) }

func (c *Checkpoint) update(change func()) {
	k := c.cache
	k.mu.Lock()
	defer k.mu.Unlock()
	if change(); !c.released || c.users > 0 {
		return
	}
	delete(k.all, c)
	c.dropContents()
	c.state = nil
}

// dropContents needs the lock.
func (c *Checkpoint) dropContents() {
	k := c.cache
	if unused := k.makeCold(c); unused != nil {
		k.scheduler.Later(unused.Release)
	}
	if c.cold != nil {
		k.colds--
	}
	for _, form := range []driver.Stored{c.files, c.cold, c.stored} {
		if form != nil {
			k.scheduler.Later(form.Release)
		}
	}
	c.files, c.cold, c.stored = nil, nil, nil
}

// IsWarm reports whether its processes are in memory, and what a spare of it would then cost.
func (c *Checkpoint) IsWarm() (spare driver.Cost, warm bool) {
	c.cache.mu.Lock()
	defer c.cache.mu.Unlock()
	if c.warm == nil || c.released {
		return spare, false
	}
	return c.warm.processes.Costs().Spare, true
}

// Memory measures its present share of the memory, which is 0 if it is not warm. This does not count as a use.
func (c *Checkpoint) Memory() (int64, error) {
	var warm *inMemory
	if c.set(func() { warm = c.warm }); warm == nil {
		return 0, nil
	}
	share, err := warm.processes.Memory()
	if fault.Is(err, fault.CheckpointNotFound) { // it has just been evicted
		return 0, nil
	}
	return share, err
}

// Stored is what it has on disk, or nil.
func (c *Checkpoint) Stored() driver.Stored {
	c.cache.mu.Lock()
	defer c.cache.mu.Unlock()
	if c.stored != nil {
		return c.stored
	}
	return c.cold
}

// State is the engine's part of a checkpoint that has been warm. Asking for it counts as a use.
func (c *Checkpoint) State() *session.State {
	c.cache.mu.Lock()
	defer c.cache.mu.Unlock()
	if c.warm != nil {
		c.cache.warm.MoveToBack(c.warm.place)
	}
	return c.state
}

// Borrowed is a checkpoint's contents, in memory until Return.
type Borrowed struct {
	session.Contents
	warm *inMemory
}

// Return lets them be evicted.
func (l *Borrowed) Return() {
	k := l.warm.checkpoint.cache
	k.mu.Lock()
	defer k.mu.Unlock()
	if l.warm.borrowers--; l.warm.borrowers == 0 && l.warm.place == nil {
		k.scheduler.Later(l.warm.processes.Release)
	}
	if !l.warm.restored { // its first use may have renewed it, and so ended some sharing
		l.warm.restored = true
		k.chargeInFull(l.warm)
	}
	k.review()
}

// BorrowWarm gives nil unless it is warm.
func (c *Checkpoint) BorrowWarm() *Borrowed {
	c.cache.mu.Lock()
	defer c.cache.mu.Unlock()
	return c.borrowLocked()
}

func (c *Checkpoint) borrowLocked() *Borrowed {
	if c.warm == nil {
		return nil
	}
	c.warm.borrowers++
	return &Borrowed{session.Contents{Files: c.files, Processes: c.warm.processes, State: c.state}, c.warm}
}

// Borrow reads it back if it has to.
func (c *Checkpoint) Borrow(ctx context.Context) (borrowed *Borrowed, err error) {
	if borrowed = c.BorrowWarm(); borrowed != nil {
		return borrowed, nil
	}
	k := c.cache
	arrived := k.makeRoom(ctx, c) // before making, which an eviction may need
	defer c.set(arrived)
	err = c.whileMaking(ctx, func() error {
		if borrowed = c.BorrowWarm(); borrowed != nil {
			return nil
		}
		if err := c.openProcesses(ctx); err != nil {
			return err
		}
		processes, err := c.cold.Read(ctx)
		if err != nil {
			return err
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		arrived()
		k.admit(c, processes)
		k.counts.ColdRestores++
		borrowed = c.borrowLocked()
		return nil
	})
	return borrowed, err
}
