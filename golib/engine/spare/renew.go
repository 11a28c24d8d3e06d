package spare

import (
	"slices"
	"time"
)

// A spare's clocks run while it waits, and the kernel lets nothing set them back. So a spare lives for under
// two seconds, and a checkpoint keeps one only by having it built again and again.
const (
	// renewAhead is how long before a spare's end the next is begun. It covers the wait for a lull, and the build.
	renewAhead = refillDelay + 100*time.Millisecond
	// renewFor is how long after a checkpoint was last wanted its spare is still renewed: as long as a model may think.
	renewFor = 2 * time.Minute
	// renewShare is the part of the time that renewals may take together.
	renewShare = 1.0 / 20
)

// next gives the entry to build a clone for, or nil. It drops the spares that have ended and are not to be renewed,
// and sets the alarm for the next that needs a look.
func (p *Pool) next() *entry {
	var due *entry
	share, wait := renewShare, renewFor
	for _, e := range slices.Clone(p.entries) {
		if e.clone == nil && e.effort == 0 {
			return e
		}
		var life time.Duration
		if e.clone != nil {
			life = e.clone.spare.Life()
		}
		needs := float64(e.effort) / float64(e.period)
		switch renews := e.period > 0 && needs <= share && time.Since(e.wanted) < renewFor; {
		case renews:
			share, wait = share-needs, min(wait, life-renewAhead)
			if due == nil && life <= renewAhead {
				due = e
			}
		case life > 0:
			wait = min(wait, life)
		default:
			p.discard(p.remove(e.item))
		}
	}
	if p.alarm != nil {
		p.alarm.Stop()
	}
	if due == nil && len(p.entries) > 0 {
		p.alarm = time.AfterFunc(wait, p.ring)
	}
	return due
}

func (p *Pool) ring() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.entries) > 0 {
		p.startRefill()
	}
}
