package spare

import (
	"slices"
	"time"

	"deltabox/golib/fault"
)

// A spare's clocks run while it waits, and the kernel lets nothing set them back. So a spare lives for under
// two seconds, and a checkpoint keeps one only by having it built again and again.
const (
	// renewAhead is how long before a spare's end the next is begun. It covers the wait for an idle moment, and the build.
	renewAhead = refillDelay + 100*time.Millisecond
	// renewFor is how long after a checkpoint was last wanted its spare is still renewed: as long as a model may think.
	renewFor = 2 * time.Minute
	// renewShare is the part of the time that renewals may take together.
	renewShare = 1.0 / 20
)

// next gives the slot to build a spare for, or nil. It drops the spares that have ended and are not to be renewed,
// and sets the alarm for the next that needs a look.
func (p *Pool) next() *slot {
	var due *slot
	share, wait := renewShare, renewFor
	for _, s := range slices.Clone(p.slots) {
		if s.spare == nil && s.effort == 0 {
			return s
		}
		var life time.Duration
		if s.spare != nil {
			life = s.spare.processes.Life()
		}
		needs := float64(s.effort) / float64(s.period)
		switch renews := s.period > 0 && needs <= share && time.Since(s.wanted) < renewFor; {
		case renews:
			share, wait = share-needs, min(wait, life-renewAhead)
			if due == nil && life <= renewAhead {
				due = s
			}
		case life > 0:
			wait = min(wait, life)
		default:
			p.discard(p.remove(s.checkpoint))
		}
	}
	if p.alarm != nil {
		p.alarm.Stop()
	}
	if due == nil && len(p.slots) > 0 {
		p.alarm = time.AfterFunc(wait, p.ring)
	}
	return due
}

func (p *Pool) ring() {
	defer fault.Recover(new(error))
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.slots) > 0 {
		p.startRefill()
	}
}
