package cache

import (
	"context"
	"testing"

	"deltabox/golib/driver"
	"deltabox/golib/engine/idle"
	"deltabox/golib/engine/session"
)

const mebibyte = 1 << 20

// unsharedProcesses takes one MiB, whatever else is in memory.
type unsharedProcesses struct{ driver.SavedProcesses }

func (unsharedProcesses) Costs() driver.Costs {
	return driver.Costs{Held: driver.Cost{Bytes: mebibyte}}
}
func (unsharedProcesses) Memory() (int64, error) { return mebibyte, nil }
func (unsharedProcesses) Write(context.Context) (driver.StoredProcesses, error) {
	return written{}, nil
}
func (unsharedProcesses) Free() {}

type written struct{ driver.StoredProcesses }

type vaultWithIndex struct {
	driver.Vault
	bytes int64
}

func (v vaultWithIndex) IndexBytes() (int64, error) { return v.bytes, nil }

type noSpares struct{}

func (noSpares) Bytes() int64         { return 0 }
func (noSpares) Has(*Checkpoint) bool { return false }
func (noSpares) Forget(*Checkpoint)   {}

func TestWhatIsOnDiskIsChargedUpToHalfTheBudget(t *testing.T) {
	const budget, count = 64 * mebibyte, 100
	for _, c := range []struct{ index, warm int64 }{{0, 55}, {16 * mebibyte, 41}, {1024 * mebibyte, 28}} {
		scheduler := &idle.Scheduler{}
		cache := New(func() driver.Vault { return vaultWithIndex{bytes: c.index} }, scheduler, noSpares{}, driver.Cost{Bytes: budget})
		for range count {
			cache.Add("", nil, session.Contents{Processes: unsharedProcesses{}}, false)
		}
		if err := scheduler.Settle(t.Context()); err != nil {
			t.Fatal(err)
		}
		if stats := cache.Stats(); stats.Warm != c.warm || stats.ColdBytes != c.index+(count-c.warm)*recordBytes {
			t.Errorf("with an index of %d bytes, want %d warm checkpoints, got %+v", c.index, c.warm, stats)
		}
	}
}
