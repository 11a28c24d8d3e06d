package cache

import (
	"context"

	"deltabox/golib/driver"
	"deltabox/golib/engine/session"
)

// inTurn lets work read the forms without the lock: only the turn's holder adds one, and none goes while it is held.
func (i *Item) inTurn(ctx context.Context, work func() error) error {
	if err := i.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer i.turn.Release(1)
	return work()
}

func (i *Item) set(change func()) {
	i.keeper.mu.Lock()
	defer i.keeper.mu.Unlock()
	change()
}

func (i *Item) setCold(cold driver.StoredProcesses) {
	k := i.keeper
	index, _ := k.vault.IndexBytes() // it fails only once the helper has gone, and the index with it
	i.set(func() { i.cold, k.colds, k.index = cold, k.colds+1, index })
}

func (i *Item) fetch() error {
	if i.entry != nil {
		return nil
	}
	entry, err := i.keeper.vault.Get(i.id)
	i.set(func() { i.entry = entry })
	return err
}

// open unpacks another program's checkpoint.
func (i *Item) open(ctx context.Context) error {
	if i.snapshot != nil {
		return nil
	}
	if err := i.fetch(); err != nil {
		return err
	}
	snapshot, cold, encoded, err := i.entry.Open(ctx)
	if err != nil {
		return err
	}
	state, err := session.DecodeState(encoded)
	if err != nil {
		snapshot.Release()
		cold.Release()
		return err
	}
	i.set(func() { i.snapshot, i.state = snapshot, state })
	i.setCold(cold)
	return nil
}

// Snapshot gives its files, and leaves its image where it is.
func (i *Item) Snapshot(ctx context.Context) (snapshot driver.SavedFiles, err error) {
	err = i.inTurn(ctx, func() error {
		defer func() { snapshot = i.snapshot }()
		return i.open(ctx)
	})
	return snapshot, err
}

// write gives an image that is in memory its cold form.
func (i *Item) write(ctx context.Context) error {
	if i.cold != nil {
		return nil
	}
	loan := i.BorrowWarm()
	if loan == nil {
		return nil
	}
	defer loan.Return()
	cold, err := loan.Image.Write(ctx)
	if err == nil {
		i.setCold(cold)
	}
	return err
}

// Evict frees its memory.
func (i *Item) Evict(ctx context.Context) error {
	k := i.keeper
	return i.inTurn(ctx, func() error {
		if err := i.write(ctx); err != nil {
			return err
		}
		var unused driver.SavedProcesses
		i.set(func() {
			if i.warm != nil {
				k.counts.Evictions++
			}
			unused = k.dismiss(i)
		})
		if k.spares.Forget(i); unused != nil {
			unused.Free()
		}
		return nil
	})
}

// Entry gives the whole checkpoint on disk. label goes into it if it has yet to be made.
func (i *Item) Entry(ctx context.Context, label driver.Metadata) (entry driver.StoredCheckpoint, err error) {
	err = i.inTurn(ctx, func() error {
		defer func() { entry = i.entry }()
		if i.snapshot == nil || i.entry != nil {
			return i.fetch()
		}
		state, err := i.state.Encode()
		if err == nil {
			err = i.write(ctx)
		}
		if err != nil {
			return err
		}
		made, err := i.keeper.vault.Put(ctx, label, i.snapshot, i.cold, state)
		i.set(func() { i.entry = made })
		return err
	})
	return entry, err
}
