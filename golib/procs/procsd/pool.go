package procsd

import (
	"context"
	"sync"
	"time"

	"deltabox/golib/fault"
)

const (
	poolSize = 4
	// A program that has closed a batch of forks will likely make another. From this size, the pool follows.
	minBatch, maxBatch = 16, 64
	// quietTime is how long after the last request a refill waits, so as not to slow the answer that follows it.
	quietTime = 3 * time.Millisecond
)

// pool holds empty generations, since a network namespace alone takes about a millisecond to make.
type pool struct {
	mu        sync.Mutex // guards the rest
	ready     []*generation
	refilling bool
	closed    int // generations that were closed since the last was taken
	requests  int
	lastEnded time.Time
}

// busy notes a request that somebody waits for, until the returned function is called.
func (p *pool) busy() (done func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests++
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.requests--
		p.lastEnded = time.Now()
	}
}

func (p *pool) awaitQuiet() {
	for {
		p.mu.Lock()
		wait := time.Until(p.lastEnded.Add(quietTime))
		if p.requests > 0 {
			wait = quietTime
		}
		p.mu.Unlock()
		if wait <= 0 {
			return
		}
		time.Sleep(wait)
	}
}

// takeEmpty gives a generation with no view. The caller must not be tracing.
func (s *Service) takeEmpty() (*generation, error) {
	p := &s.pool
	p.mu.Lock()
	var g *generation
	if len(p.ready) > 0 {
		g, p.ready = p.ready[0], p.ready[1:]
	}
	p.closed = 0
	s.startRefill()
	p.mu.Unlock()
	if g != nil {
		return g, nil
	}
	return s.newEmpty()
}

func (s *Service) noteClosed() {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	s.pool.closed++
	s.startRefill()
}

// wanted, and startRefill, need the pool's lock.
func (p *pool) wanted() bool {
	return len(p.ready) < poolSize || p.closed >= minBatch && len(p.ready) < min(p.closed, maxBatch)
}

func (s *Service) startRefill() {
	if p := &s.pool; !p.refilling && p.wanted() {
		p.refilling = true
		s.background.start(s.refill)
	}
}

func (s *Service) refill() {
	p := &s.pool
	for more := true; more; {
		p.awaitQuiet()
		var g *generation
		err := step(context.Background(), "pool.refill", func() (err error) {
			g, err = s.newEmpty()
			return err
		})
		p.mu.Lock()
		if err == nil {
			p.ready = append(p.ready, g)
		}
		// A failure is no warning: the next request tries for itself, and reports it.
		more = err == nil && p.wanted()
		p.refilling = more
		p.mu.Unlock()
	}
}

// soon runs work in another goroutine. The function that it returns waits for the outcome, and may be called again.
func soon[T any](work func() (T, error)) func() (T, error) {
	var value T
	var err error
	done := make(chan struct{})
	fault.Go(func() {
		defer close(done)
		defer fault.Recover(&err)
		value, err = work()
	}, nil)
	return func() (T, error) {
		<-done
		return value, err
	}
}
