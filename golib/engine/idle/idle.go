// Package idle finds the moments when background work does not take the processor from a caller.
package idle

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"deltabox/golib/fault"
)

const (
	// quietGap is the lull that shows that no call follows at once.
	quietGap = time.Millisecond
	// busyGap is the same while calls are in flight: one that has lasted this long is not a quick answer.
	busyGap = 5 * time.Millisecond
	// choreDelay and maxChores bound how long, and how many, chores wait for a lull.
	choreDelay = 20 * time.Millisecond
	maxChores  = 8
)

var epoch = time.Now()

// Scheduler watches the calls of one engine. The zero value is ready.
type Scheduler struct {
	calls, urgent atomic.Int64
	lastCall      atomic.Int64 // since epoch: when one last began or ended
	unsettled     atomic.Int64 // urgent calls, and chores

	mu           sync.Mutex // guards the rest
	chores       []func()
	queued, done int  // chores of Later, ever
	waiting      bool // a goroutine will run them
}

// Begin notes the start of a call.
func (s *Scheduler) Begin() { s.note(&s.calls, 1) }

// End notes its end.
func (s *Scheduler) End() { s.note(&s.calls, -1) }

// BeginUrgent notes a call that needs the processor for as long as it lasts.
func (s *Scheduler) BeginUrgent() {
	s.unsettled.Add(1)
	s.note(&s.urgent, 1)
}

// EndUrgent notes its end.
func (s *Scheduler) EndUrgent() {
	s.note(&s.urgent, -1)
	s.unsettled.Add(-1)
}

func (s *Scheduler) note(count *atomic.Int64, change int64) {
	s.lastCall.Store(int64(time.Since(epoch)))
	count.Add(change)
}

// AwaitLull returns at the next lull, or after limit.
func (s *Scheduler) AwaitLull(limit time.Duration) {
	for start := time.Now(); time.Since(start) < limit; time.Sleep(quietGap) {
		gap := quietGap
		if s.calls.Load() > 0 {
			gap = busyGap
		}
		if s.urgent.Load() == 0 && time.Since(epoch)-time.Duration(s.lastCall.Load()) >= gap {
			return
		}
	}
}

// Later runs a chore in the background, soon.
func (s *Scheduler) Later(chore func()) {
	s.unsettled.Add(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queued++
	s.chores = append(s.chores, func() {
		defer func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.done++
		}()
		chore()
	})
	if len(s.chores) > maxChores {
		s.start(s.chores[0])
		s.chores = s.chores[1:]
	}
	if !s.waiting {
		s.waiting = true
		fault.Go(s.runAtLull, nil)
	}
}

// Now runs a chore in the background, at once.
func (s *Scheduler) Now(chore func()) {
	s.unsettled.Add(1)
	s.start(chore)
}

func (s *Scheduler) runAtLull() {
	s.AwaitLull(choreDelay)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, chore := range s.chores {
		s.start(chore)
	}
	s.chores, s.waiting = nil, false
}

// start gives each chore a goroutine, since one may have to wait for a call that is inside a driver.
func (s *Scheduler) start(chore func()) {
	fault.Go(func() {
		defer s.unsettled.Add(-1)
		chore()
	}, nil)
}

// Finish waits for as many chores of Later as have been queued so far. Unlike Settle, it ends while others keep busy.
func (s *Scheduler) Finish(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for target := s.queued; s.done < target && ctx.Err() == nil; s.mu.Lock() {
		s.mu.Unlock()
		time.Sleep(quietGap)
	}
	return ctx.Err()
}

// Settle returns once there is neither a chore nor an urgent call.
func (s *Scheduler) Settle(ctx context.Context) error {
	for s.unsettled.Load() > 0 && ctx.Err() == nil {
		time.Sleep(quietGap)
	}
	return ctx.Err()
}
