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
	// quietGap is the pause that shows that no call follows at once.
	quietGap = time.Millisecond
	// busyGap is the same while calls are in flight: one that has lasted this long is not a quick answer.
	busyGap = 5 * time.Millisecond
	// maxDelay and maxPostponed bound how long, and how much, work waits for an idle moment.
	maxDelay     = 20 * time.Millisecond
	maxPostponed = 8
)

var epoch = time.Now()

// Scheduler watches the calls of one engine. The zero value is ready.
type Scheduler struct {
	calls, urgent atomic.Int64
	lastCall      atomic.Int64 // since epoch: when one last began or ended
	unsettled     atomic.Int64 // urgent calls, and background work

	mu           sync.Mutex // guards the rest
	postponed    []func()
	queued, done int  // by Later, ever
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

// AwaitIdle returns at the next idle moment, or after limit.
func (s *Scheduler) AwaitIdle(limit time.Duration) {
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

// Later runs work in the background, soon.
func (s *Scheduler) Later(work func()) {
	s.unsettled.Add(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queued++
	s.postponed = append(s.postponed, func() {
		defer func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.done++
		}()
		work()
	})
	if len(s.postponed) > maxPostponed {
		s.start(s.postponed[0])
		s.postponed = s.postponed[1:]
	}
	if !s.waiting {
		s.waiting = true
		fault.Go(s.runWhenIdle, nil)
	}
}

// Now runs work in the background, at once.
func (s *Scheduler) Now(work func()) {
	s.unsettled.Add(1)
	s.start(work)
}

func (s *Scheduler) runWhenIdle() {
	s.AwaitIdle(maxDelay)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, work := range s.postponed {
		s.start(work)
	}
	s.postponed, s.waiting = nil, false
}

// start gives each piece of work a goroutine, since one may have to wait for a call that is inside a driver.
func (s *Scheduler) start(work func()) {
	fault.Go(func() {
		defer s.unsettled.Add(-1)
		work()
	}, nil)
}

// Finish waits for as much work as Later has queued so far. Unlike Settle, it ends while others keep busy.
func (s *Scheduler) Finish(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for target := s.queued; s.done < target && ctx.Err() == nil; s.mu.Lock() {
		s.mu.Unlock()
		time.Sleep(quietGap)
	}
	return ctx.Err()
}

// Settle returns once there is neither background work nor an urgent call.
func (s *Scheduler) Settle(ctx context.Context) error {
	for s.unsettled.Load() > 0 && ctx.Err() == nil {
		time.Sleep(quietGap)
	}
	return ctx.Err()
}
