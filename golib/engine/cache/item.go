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

// Item is one checkpoint's contents. Its methods are safe for concurrent use.
type Item struct {
	keeper *Keeper
	id     string
	// turn is held while any of its forms is made.
	turn *semaphore.Weighted

	// The keeper's lock guards the rest. Another program's checkpoint starts with none of its forms.
	users    int
	released bool
	snapshot driver.SavedFiles
	state    *session.State
	warm     *warmth
	cold     driver.StoredProcesses
	entry    driver.StoredCheckpoint
	size     int64 // the most that its image held when it was last warm
}

// warmth is an image in memory. It outlasts its eviction until its borrowers have done.
type warmth struct {
	item             *Item
	image            driver.SavedProcesses
	borrowers        int
	cost             driver.Cost
	measured, cloned bool
	stuck            bool          // it cannot be written
	place            *list.Element // nil once it is evicted
}

func (k *Keeper) newItem(id string) *Item {
	return &Item{keeper: k, id: id, turn: semaphore.NewWeighted(1)}
}

// Add takes over a new checkpoint's contents.
func (k *Keeper) Add(id string, contents session.Contents) *Item {
	i := k.newItem(id)
	k.mu.Lock()
	defer k.mu.Unlock()
	i.snapshot, i.state = contents.Snapshot, contents.State
	k.admit(i, contents.Image)
	if contents.Image.Costs().Lightweight {
		k.counts.Lightweight++
	}
	return i
}

// Persisted stands for a checkpoint that has a record. Nothing is read until it is needed.
func (k *Keeper) Persisted(id string) *Item { return k.newItem(id) }

// Load takes over an entry, and proves that it can be used.
func (k *Keeper) Load(ctx context.Context, id string, entry driver.StoredCheckpoint) (*Item, error) {
	i := k.newItem(id)
	i.entry = entry
	if err := i.inTurn(ctx, func() error { return i.open(ctx) }); err != nil {
		i.Release()
		return nil, err
	}
	return i, nil
}

// Hold keeps the contents until Done, even if the checkpoint is released meanwhile. The other methods need it.
func (i *Item) Hold() error {
	i.keeper.mu.Lock()
	defer i.keeper.mu.Unlock()
	if i.released {
		return fault.New(fault.CheckpointNotFound, "checkpoint %s has been released", i.id)
	}
	i.users++
	return nil
}

// Done ends a Hold.
func (i *Item) Done() { i.update(func() { i.users-- }) }

// Release gives the checkpoint up. A second call does nothing.
func (i *Item) Release() { i.update(func() { i.released = true }) }

func (i *Item) update(change func()) {
	k := i.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	if change(); !i.released || i.users > 0 {
		return
	}
	if unused := k.dismiss(i); unused != nil {
		k.scheduler.Later(unused.Release)
	}
	if i.cold != nil {
		k.colds--
	}
	for _, form := range []driver.Stored{i.snapshot, i.cold, i.entry} {
		if form != nil {
			k.scheduler.Later(form.Release)
		}
	}
	i.snapshot, i.state, i.cold, i.entry = nil, nil, nil, nil
}

// IsWarm reports whether its image is in memory, and what a spare of it would then cost.
func (i *Item) IsWarm() (spare driver.Cost, warm bool) {
	i.keeper.mu.Lock()
	defer i.keeper.mu.Unlock()
	if i.warm == nil || i.released {
		return spare, false
	}
	return i.warm.image.Costs().Spare, true
}

// Memory measures its image's present share of the memory, which is 0 if it is not warm. This does not count as a use.
func (i *Item) Memory() (int64, error) {
	var warm *warmth
	if i.set(func() { warm = i.warm }); warm == nil {
		return 0, nil
	}
	share, err := warm.image.Memory()
	if fault.Is(err, fault.CheckpointNotFound) { // it has just been evicted
		return 0, nil
	}
	return share, err
}

// Stored is what it has on disk, or nil.
func (i *Item) Stored() driver.Stored {
	i.keeper.mu.Lock()
	defer i.keeper.mu.Unlock()
	if i.entry != nil {
		return i.entry
	}
	return i.cold
}

// State is the engine's part of a checkpoint that has been warm. Asking for it counts as a use.
func (i *Item) State() *session.State {
	i.keeper.mu.Lock()
	defer i.keeper.mu.Unlock()
	if i.warm != nil {
		i.keeper.warm.MoveToBack(i.warm.place)
	}
	return i.state
}

// Loan is a checkpoint's contents, in memory until Return.
type Loan struct {
	session.Contents
	warm *warmth
}

// Return ends the loan.
func (l *Loan) Return() {
	k := l.warm.item.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	if l.warm.borrowers--; l.warm.borrowers == 0 && l.warm.place == nil {
		k.scheduler.Later(l.warm.image.Release)
	}
	if !l.warm.cloned { // its first use may have renewed it, and so ended some sharing
		l.warm.cloned = true
		k.suspect(l.warm)
	}
	k.review()
}

// BorrowWarm gives nil unless the image is in memory.
func (i *Item) BorrowWarm() *Loan {
	i.keeper.mu.Lock()
	defer i.keeper.mu.Unlock()
	return i.lend()
}

func (i *Item) lend() *Loan {
	if i.warm == nil {
		return nil
	}
	i.warm.borrowers++
	return &Loan{session.Contents{Snapshot: i.snapshot, Image: i.warm.image, State: i.state}, i.warm}
}

// Borrow reads the image back if it has to.
func (i *Item) Borrow(ctx context.Context) (loan *Loan, err error) {
	if loan = i.BorrowWarm(); loan != nil {
		return loan, nil
	}
	k := i.keeper
	arrived := k.makeRoom(ctx, i) // before the turn, which an eviction may need
	defer i.set(arrived)
	err = i.inTurn(ctx, func() error {
		if loan = i.BorrowWarm(); loan != nil {
			return nil
		}
		if err := i.open(ctx); err != nil {
			return err
		}
		image, err := i.cold.Read(ctx)
		if err != nil {
			return err
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		arrived()
		k.admit(i, image)
		k.counts.ColdRestores++
		loan = i.lend()
		return nil
	})
	return loan, err
}
