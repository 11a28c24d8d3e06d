// Package spare builds clones of checkpoints, and keeps some ready for the checkpoints most likely to be wanted.
package spare

import (
	"context"
	"slices"
	"sync"
	"time"

	"deltabox/golib/driver"
	"deltabox/golib/engine/idle"
	"deltabox/golib/engine/tree"
	"deltabox/golib/fault"
)

const (
	// refillDelay is the longest wait for a lull, so that one busy sandbox cannot keep spares from the others.
	refillDelay = 250 * time.Millisecond
	// buildPatience is how long a caller waits for a spare in the making. That yields the processor, so it may starve.
	buildPatience = 50 * time.Millisecond
)

// Pool keeps at most one spare of a checkpoint. It is safe for concurrent use.
type Pool struct {
	files     driver.Files
	scheduler *idle.Scheduler

	mu           sync.Mutex // guards the rest, and the entries
	budget       Budget
	entries      []*entry // the most recently wanted first; together within the budget
	refilling    bool
	hits, misses int64
}

type entry struct {
	node     *tree.Node
	cost     driver.Cost
	clone    *Clone
	building chan struct{} // closed when the build ends
}

// Stats are a pool's counters.
type Stats struct {
	Spares, Bytes, Budget, Hits, Misses int64
}

// NewPool makes a pool with the default budget.
func NewPool(files driver.Files, scheduler *idle.Scheduler) *Pool {
	return &Pool{files: files, scheduler: scheduler, budget: DefaultBudget()}
}

// SetMemory changes the budget's bytes.
func (p *Pool) SetMemory(bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.budget.Bytes = bytes
	p.trim()
}

// Want marks a checkpoint, which may be nil, as the likeliest to be wanted.
func (p *Pool) Want(node *tree.Node) {
	if node == nil {
		return
	}
	contents, err := node.Use()
	if err != nil {
		return
	}
	cost := contents.Image.Costs().Spare
	node.Done()

	p.mu.Lock()
	defer p.mu.Unlock()
	// A release since Use may have found nothing to forget.
	if p.budget.Bytes == 0 || cost.Bytes > p.budget.Bytes || cost.Tasks > p.budget.Tasks || node.Released() {
		return
	}
	wanted := p.remove(node)
	if wanted == nil {
		wanted = &entry{node: node, cost: cost}
	}
	p.entries = slices.Insert(p.entries, 0, wanted)
	p.trim()
	if !p.refilling && wanted.clone == nil {
		p.refilling = true
		p.scheduler.Now(p.refill)
	}
}

// Forget drops the spare of a checkpoint that has been released.
func (p *Pool) Forget(node *tree.Node) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if forgotten := p.remove(node); forgotten != nil {
		p.discard(forgotten)
	}
}

// TakeReady gives the checkpoint's spare, or nil if none is finished.
func (p *Pool) TakeReady(node *tree.Node) *Clone {
	clone, _ := p.take(node)
	return clone
}

// Take is TakeReady, but waits for a spare that is being built.
func (p *Pool) Take(ctx context.Context, node *tree.Node) *Clone {
	clone, building := p.take(node)
	if building == nil {
		return clone
	}
	select {
	case <-building:
	case <-time.After(buildPatience):
	case <-ctx.Done():
	}
	return p.TakeReady(node)
}

func (p *Pool) take(node *tree.Node) (*Clone, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, e := range p.entries {
		if e.node == node {
			if e.clone != nil {
				p.remove(node)
			}
			return e.clone, e.building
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
	stats := Stats{Budget: p.budget.Bytes, Hits: p.hits, Misses: p.misses}
	for _, e := range p.entries {
		if e.clone != nil {
			stats.Spares++
			stats.Bytes += e.cost.Bytes
		}
	}
	return stats
}

func (p *Pool) remove(node *tree.Node) *entry {
	index := slices.IndexFunc(p.entries, func(e *entry) bool { return e.node == node })
	if index < 0 {
		return nil
	}
	removed := p.entries[index]
	p.entries = slices.Delete(p.entries, index, index+1)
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
}

func (p *Pool) discard(e *entry) {
	if e.clone != nil {
		p.scheduler.Later(e.clone.Discard)
	}
}

// refill builds the missing spares, one in each lull.
func (p *Pool) refill() {
	for {
		p.scheduler.AwaitLull(refillDelay)
		e := p.beginBuild()
		if e == nil {
			return
		}
		// A caller that needs this clone will build it again, and get the error.
		clone, _ := p.build(e.node)
		p.endBuild(e, clone)
	}
}

func (p *Pool) beginBuild() *entry {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, e := range p.entries {
		if e.clone == nil {
			e.building = make(chan struct{})
			return e
		}
	}
	p.refilling = false
	return nil
}

func (p *Pool) build(node *tree.Node) (clone *Clone, err error) {
	defer fault.Recover(&err)
	contents, err := node.Use()
	if err != nil {
		return nil, err
	}
	defer node.Done()
	return Build(context.Background(), p.files, contents, driver.CloneOptions{Ahead: true})
}

func (p *Pool) endBuild(e *entry, clone *Clone) {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(e.building)
	e.clone, e.building = clone, nil
	if !slices.Contains(p.entries, e) {
		p.discard(e)
	} else if clone == nil {
		p.remove(e.node)
	}
}
