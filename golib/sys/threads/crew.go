package threads

import (
	"errors"
	"runtime"
	"sync"

	"deltabox/golib/fault"
)

// Together runs all the works at once, and returns when all have ended.
func Together(works ...func() error) error {
	errs := make([]error, len(works))
	var running sync.WaitGroup
	for i, work := range works {
		run := func() {
			defer fault.Recover(&errs[i])
			errs[i] = work()
		}
		if i < len(works)-1 {
			running.Go(run)
		} else {
			run()
		}
	}
	running.Wait()
	return errors.Join(errs...)
}

// Crew spreads the walk of a tree over the processors.
type Crew struct {
	busy    chan struct{}
	running sync.WaitGroup
	failed  sync.Once
	err     error
}

// NewCrew makes one for a single walk.
func NewCrew() *Crew { return &Crew{busy: make(chan struct{}, min(runtime.NumCPU(), 8))} }

// Do hands work to another goroutine if one is free, and otherwise runs it. Wait gives its error.
func (c *Crew) Do(work func() error) {
	select {
	case c.busy <- struct{}{}:
		c.running.Go(func() {
			defer func() { <-c.busy }()
			c.run(work)
		})
	default:
		c.run(work)
	}
}

func (c *Crew) run(work func() error) {
	var err error
	defer func() {
		if err != nil {
			c.failed.Do(func() { c.err = err })
		}
	}()
	defer fault.Recover(&err)
	err = work()
}

// Wait returns once all work has ended, with the first error.
func (c *Crew) Wait() error {
	c.running.Wait()
	return c.err
}
