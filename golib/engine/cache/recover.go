package cache

import (
	"context"
	"maps"
	"slices"

	"deltabox/golib/driver"
	"deltabox/golib/log"
)

// Recover follows the death of the drivers. A new vault takes over each checkpoint that is whole on disk, and the
// others are lost. Nothing may be added meanwhile.
func (k *Cache) Recover(fresh driver.Vault) {
	k.mu.Lock()
	all := slices.Collect(maps.Keys(k.all))
	k.failure = nil
	k.mu.Unlock()
	for _, c := range all {
		c.set(func() { c.users++ }) // a call may still hold one that has been released
		_ = c.whileMaking(context.Background(), func() error {
			c.recover(fresh)
			return nil
		})
		k.spares.Forget(c)
		c.Done()
	}
}

func (c *Checkpoint) recover(fresh driver.Vault) {
	var adopted driver.StoredCheckpoint
	if c.stored != nil {
		var err error
		adopted, err = fresh.Adopt(c.stored)
		log.Failure(context.Background(), "recovering checkpoint "+c.id, err)
	}
	c.set(func() {
		c.lost = c.lost || c.files != nil && c.stored == nil
		c.dropContents()
		c.stored = adopted
	})
}

// Lost reports that it was only in the memory of drivers that have died.
func (c *Checkpoint) Lost() (lost bool) {
	c.set(func() { lost = c.lost })
	return lost
}
