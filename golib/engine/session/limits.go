package session

import (
	"context"
	"time"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
)

// Limits are those of the sandbox that took the checkpoint.
func (s *State) Limits() driver.Limits { return s.limits }

// Limits are those that its generation was started with.
func (s *Session) Limits() driver.Limits { return s.limits }

// finishWithLimits gives a call its result, once that says which limit the sandbox ran into meanwhile.
func (s *Session) finishWithLimits(l *listener, result *Result) {
	if !s.dismiss(l) {
		return
	}
	fault.Go(func() {
		err := s.pass(context.Background(), 1, func(ctx context.Context) error {
			breaches, err := s.generation.Exceeded(ctx)
			result.Exceeded = exceeded(breaches, l.since, result.ExitCode != 0 || result.TimedOut || result.Error != nil)
			return err
		})
		if err != nil {
			l.call.Fail(err)
		} else {
			l.call.Finish(result, nil)
		}
	}, l.call.Fail)
}

// exceeded blames the limit on tasks only for a failure: a program may well use them all, and do without more.
func exceeded(breaches driver.Exceeded, since time.Time, failed bool) driver.Limit {
	for _, limit := range []driver.Limit{driver.MemoryLimit, driver.DiskLimit, driver.PIDLimit} {
		if breaches[limit] > since.UnixNano() && (failed || limit != driver.PIDLimit) {
			return limit
		}
	}
	return driver.NoLimit
}
