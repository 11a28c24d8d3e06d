// Package spare builds clones of checkpoints, and keeps some ready for the checkpoints most likely to be wanted.
package spare

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"deltabox/golib/driver"
	"deltabox/golib/engine/cache"
	"deltabox/golib/engine/idle"
	"deltabox/golib/fault"
)

const (
	// refillDelay is the longest wait for a lull, so that one busy sandbox cannot keep spares from the others.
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
	files     driver.Files
	scheduler *idle.Scheduler
	reserved  atomic.Int64

	mu           sync.Mutex // guards the rest, and the entries
	budget       Budget
	entries      []*entry // the most recently wanted first; together within the budget
	refilling    bool
	alarm        *time.Timer // for the next renewal
	hits, misses int64
}

type entry struct {
	item     *cache.Item
	cost     driver.Cost
	clone    *Clone
	building chan struct{} // closed when the build ends

	wanted time.Time
	// effort is the time of its fastest build, since the others may only have waited. period is how long its last clone could serve.
	effort, period time.Duration
}

// Stats are a pool's counters.
type Stats struct {
	Spares, Bytes, Hits, Misses int64
}

// NewPool makes an empty pool.
func NewPool(files driver.Files, scheduler *idle.Scheduler, budget Budget) *Pool {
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
func (p *Pool) Want(item *cache.Item) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// Asked under the lock, so that a release or an eviction finds the entry to forget.
	cost, warm := item.IsWarm()
	if !warm || p.budget.Bytes == 0 || cost.Bytes > p.budget.Bytes || cost.Tasks > p.budget.Tasks {
		return
	}
	wanted := p.remove(item)
	if wanted == nil {
		wanted = &entry{item: item, cost: cost}
	}
	wanted.wanted = time.Now()
	p.entries = slices.Insert(p.entries, 0, wanted)
	p.trim()
	if wanted.clone == nil {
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
func (p *Pool) Forget(item *cache.Item) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if forgotten := p.remove(item); forgotten != nil {
		p.discard(forgotten)
	}
}

// Has reports whether the checkpoint has a spare, or is about to.
func (p *Pool) Has(item *cache.Item) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.entries, func(e *entry) bool { return e.item == item })
}

// TakeReady gives the checkpoint's spare, or nil if none is finished and young enough.
func (p *Pool) TakeReady(item *cache.Item) *Clone {
	clone, _ := p.take(item)
	return clone
}

// Take is TakeReady, but waits for a spare that is being built.
func (p *Pool) Take(ctx context.Context, item *cache.Item) *Clone {
	clone, building := p.take(item)
	if building == nil {
		return clone
	}
	select {
	case <-building:
	case <-time.After(buildPatience):
	case <-ctx.Done():
	}
	return p.TakeReady(item)
}

func (p *Pool) take(item *cache.Item) (*Clone, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, e := range p.entries {
		if e.item == item {
			if e.clone != nil && e.clone.spare.Life() <= 0 {
				if p.discard(e); e.building == nil {
					p.remove(item)
				}
			}
			if taken := e.clone; taken != nil {
				p.remove(item)
				e.clone = nil // it may be being renewed
				return taken, nil
			}
			return nil, e.building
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
func (p *Pool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := Stats{Hits: p.hits, Misses: p.misses}
	for _, e := range p.entries {
		if e.clone != nil {
			stats.Spares++
			stats.Bytes += e.cost.Bytes
		}
	}
	return stats
}

func (p *Pool) remove(item *cache.Item) *entry {
	index := slices.IndexFunc(p.entries, func(e *entry) bool { return e.item == item })
	if index < 0 {
		return nil
	}
	removed := p.entries[index]
	p.entries = slices.Delete(p.entries, index, index+1)
	p.reserved.Add(-removed.cost.Bytes)
	return removed
}

// trim drops the least recently wanted entries that do not fit the budget.
func (p *Pool) trim() {
	left := p.budget
	p.entries = slices.DeleteFunc(p.entries, func(e *entry) bool {
		if left.Bytes == 0 || left.Count == 0 || e.cost.Bytes > left.Bytes || e.cost.Tasks > left.Tasks {
			p.discard(e)
			return true
		}
		left = Budget{Bytes: left.Bytes - e.cost.Bytes, Tasks: left.Tasks - e.cost.Tasks, Count: left.Count - 1}
		return false
	})
	p.reserved.Store(p.budget.Bytes - left.Bytes)
}

func (p *Pool) discard(e *entry) {
	if e.clone != nil {
		p.scheduler.Later(e.clone.Discard)
		e.clone = nil
	}
}

// refill builds the missing spares and renews the old, one in each lull.
func (p *Pool) refill() {
	for {
		p.scheduler.AwaitLull(refillDelay)
		e := p.beginBuild()
		if e == nil {
			return
		}
		// A caller that needs this clone will build it again, and get the error.
		begun := time.Now()
		clone, _ := p.build(e.item)
		p.endBuild(e, clone, time.Since(begun))
	}
}

func (p *Pool) beginBuild() *entry {
	p.mu.Lock()
	defer p.mu.Unlock()
	e := p.next()
	if p.refilling = e != nil; p.refilling {
		e.building = make(chan struct{})
	}
	return e
}

func (p *Pool) build(item *cache.Item) (clone *Clone, err error) {
	defer fault.Recover(&err)
	if err := item.Hold(); err != nil {
		return nil, err
	}
	defer item.Done()
	loan := item.BorrowWarm()
	if loan == nil {
		return nil, nil // it has been evicted
	}
	defer loan.Return()
	return build(context.Background(), p.files, loan.Contents, driver.RestoreOptions{Spare: true})
}

func (p *Pool) endBuild(e *entry, clone *Clone, took time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(e.building)
	p.discard(e)
	e.clone, e.building = clone, nil
	switch {
	case !slices.Contains(p.entries, e):
		p.discard(e)
	case clone == nil:
		p.remove(e.item)
	default:
		e.effort = min(cmp.Or(e.effort, took), took)
		e.period = clone.spare.Life() - renewAhead
	}
}
