// Package spare restores checkpoints, and keeps spares ready for those most likely to be wanted.
package spare

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/engine/cache"
	"deltabox/golib/engine/idle"
	"deltabox/golib/fault"
	"deltabox/golib/log"
)

const (
	// refillDelay is the longest wait for an idle moment, so that one busy sandbox cannot keep spares from the others.
	refillDelay = 250 * time.Millisecond
	// buildPatience is how long a caller waits for a spare in the making. That yields the processor, so it may starve.
	buildPatience = 50 * time.Millisecond
)

// Budget bounds the spares of one store.
type Budget struct {
	Bytes int64 // zero turns spares off
	Tasks int
	Count int
}

// Pool keeps at most one spare of a checkpoint. It is safe for concurrent use.
type Pool struct {
	files     func() driver.Files // the driver is replaced if it dies
	scheduler *idle.Scheduler
	reserved  atomic.Int64

	mu           sync.Mutex // guards the rest, and the slots
	budget       Budget
	slots        []*slot // the most recently wanted first; together within the budget
	refilling    bool
	alarm        *time.Timer // for the next renewal
	hits, misses int64
}

type slot struct {
	checkpoint *cache.Checkpoint
	cost       driver.Cost
	spare      *Restored
	building   chan struct{} // closed when the build ends

	wanted time.Time
	// effort is the time of its fastest build, since the others may only have waited. period is how long its last spare could serve.
	effort, period time.Duration
}

// NewPool makes an empty pool.
func NewPool(files func() driver.Files, scheduler *idle.Scheduler, budget Budget) *Pool {
	return &Pool{files: files, scheduler: scheduler, budget: budget}
}

// Bytes is what the spares that are wanted will cost. It takes no lock.
func (p *Pool) Bytes() int64 { return p.reserved.Load() }

// SetMemory changes the budget's bytes.
func (p *Pool) SetMemory(bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.budget.Bytes = bytes
	p.trim()
}

// Want marks a checkpoint as the likeliest to be wanted. One that is cold gets no spare.
func (p *Pool) Want(checkpoint *cache.Checkpoint) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// Asked under the lock, so that a release or an eviction finds the slot to forget.
	cost, warm := checkpoint.IsWarm()
	if !warm || p.budget.Bytes == 0 || cost.Bytes > p.budget.Bytes || cost.Tasks > p.budget.Tasks {
		return
	}
	wanted := p.remove(checkpoint)
	if wanted == nil {
		wanted = &slot{checkpoint: checkpoint, cost: cost}
	}
	wanted.wanted = time.Now()
	p.slots = slices.Insert(p.slots, 0, wanted)
	p.trim()
	if wanted.spare == nil {
		p.startRefill()
	}
}

func (p *Pool) startRefill() {
	if !p.refilling {
		p.refilling = true
		p.scheduler.Now(p.refill)
	}
}

// Forget drops the spare of a checkpoint that has been released or evicted.
func (p *Pool) Forget(checkpoint *cache.Checkpoint) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if forgotten := p.remove(checkpoint); forgotten != nil {
		p.discard(forgotten)
	}
}

// Clear drops every spare.
func (p *Pool) Clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.slots) > 0 {
		p.discard(p.remove(p.slots[0].checkpoint))
	}
}

// Has reports whether the checkpoint has a spare, or is about to.
func (p *Pool) Has(checkpoint *cache.Checkpoint) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.slots, func(s *slot) bool { return s.checkpoint == checkpoint })
}

// TakeReady gives the checkpoint's spare, or nil if none is finished and young enough.
func (p *Pool) TakeReady(checkpoint *cache.Checkpoint) *Restored {
	restored, _ := p.take(checkpoint)
	return restored
}

// Take is TakeReady, but waits for a spare that is being built.
func (p *Pool) Take(ctx context.Context, checkpoint *cache.Checkpoint) *Restored {
	restored, building := p.take(checkpoint)
	if building == nil {
		return restored
	}
	select {
	case <-building:
	case <-time.After(buildPatience):
	case <-ctx.Done():
	}
	return p.TakeReady(checkpoint)
}

func (p *Pool) take(checkpoint *cache.Checkpoint) (*Restored, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.slots {
		if s.checkpoint == checkpoint {
			if s.spare != nil && s.spare.processes.Life() <= 0 {
				if p.discard(s); s.building == nil {
					p.remove(checkpoint)
				}
			}
			if taken := s.spare; taken != nil {
				p.remove(checkpoint)
				s.spare = nil // it may be being renewed
				return taken, nil
			}
			return nil, s.building
		}
	}
	return nil, nil
}

// Count records whether a caller was served by a spare.
func (p *Pool) Count(hit bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if hit {
		p.hits++
	} else {
		p.misses++
	}
}

// Stats gives the counters.
func (p *Pool) Stats() api.Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := api.Stats{SpareHits: p.hits, SpareMisses: p.misses}
	for _, s := range p.slots {
		if s.spare != nil {
			stats.Spares++
			stats.SpareBytes += s.cost.Bytes
		}
	}
	return stats
}

func (p *Pool) remove(checkpoint *cache.Checkpoint) *slot {
	index := slices.IndexFunc(p.slots, func(s *slot) bool { return s.checkpoint == checkpoint })
	if index < 0 {
		return nil
	}
	removed := p.slots[index]
	p.slots = slices.Delete(p.slots, index, index+1)
	p.reserved.Add(-removed.cost.Bytes)
	return removed
}

// trim drops the least recently wanted slots that do not fit the budget.
func (p *Pool) trim() {
	left := p.budget
	p.slots = slices.DeleteFunc(p.slots, func(s *slot) bool {
		if left.Bytes == 0 || left.Count == 0 || s.cost.Bytes > left.Bytes || s.cost.Tasks > left.Tasks {
			p.discard(s)
			return true
		}
		left = Budget{Bytes: left.Bytes - s.cost.Bytes, Tasks: left.Tasks - s.cost.Tasks, Count: left.Count - 1}
		return false
	})
	p.reserved.Store(p.budget.Bytes - left.Bytes)
}

func (p *Pool) discard(s *slot) {
	if s.spare != nil {
		p.scheduler.Later(s.spare.Discard)
		s.spare = nil
	}
}

// refill builds the missing spares and renews the old, one in each idle moment.
func (p *Pool) refill() {
	for {
		p.scheduler.AwaitIdle(refillDelay)
		s := p.beginBuild()
		if s == nil {
			return
		}
		// A caller that needs this checkpoint will restore it again, and get the error.
		begun, step := time.Now(), log.Step(context.Background(), "build a spare", slog.String("checkpoint", s.checkpoint.ID()))
		restored, err := p.build(s.checkpoint)
		step(&err)
		p.endBuild(s, restored, time.Since(begun))
	}
}

func (p *Pool) beginBuild() *slot {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.next()
	if p.refilling = s != nil; p.refilling {
		s.building = make(chan struct{})
	}
	return s
}

func (p *Pool) build(checkpoint *cache.Checkpoint) (restored *Restored, err error) {
	defer fault.Recover(&err)
	if err := checkpoint.Hold(); err != nil {
		return nil, err
	}
	defer checkpoint.Done()
	borrowed := checkpoint.BorrowWarm()
	if borrowed == nil {
		return nil, nil // it has been evicted
	}
	defer borrowed.Return()
	return p.restore(context.Background(), borrowed.Contents, driver.RestoreOptions{Spare: true})
}

func (p *Pool) endBuild(s *slot, restored *Restored, took time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(s.building)
	p.discard(s)
	s.spare, s.building = restored, nil
	switch {
	case !slices.Contains(p.slots, s):
		p.discard(s)
	case restored == nil:
		p.remove(s.checkpoint)
	default:
		s.effort = min(cmp.Or(s.effort, took), took)
		s.period = restored.processes.Life() - renewAhead
	}
}
