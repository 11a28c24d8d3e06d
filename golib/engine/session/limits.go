package session

import (
	"context"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/fault"
)

// Limits are those of the sandbox that took the checkpoint.
func (s *State) Limits() driver.Limits { return s.limits }

// Holding measures what the processes hold of a resource, until the session is destroyed. It is nothing if they have ended.
func (s *Session) Holding(ctx context.Context, resource driver.Resource) driver.Holding {
	holding, _ := s.generation.Holding(ctx, resource)
	return holding
}

// View is the session's files.
func (s *Session) View() driver.View { return s.view }

// finishWithLimits gives a call its result, once that says which limit the sandbox ran into meanwhile.
func (s *Session) finishWithLimits(l *waiter, result api.Result) {
	if !s.removeWaiter(l) {
		return
	}
	fault.Go(func() {
		err := s.useDrivers(context.Background(), 1, func(ctx context.Context) error {
			times, err := s.generation.Exceeded(ctx)
			result.Exceeded = exceeded(times, l.since, result.ExitCode != 0 || result.TimedOut || result.Error != nil)
			return err
		})
		l.call.Finish(result, err)
	}, l.call.Fail)
}

// exceeded blames the limit on tasks only for a failure: a program may well use them all, and do without more.
func exceeded(times driver.Exceeded, since time.Time, failed bool) api.Limit {
	for _, limit := range []api.Limit{api.LimitMemory, api.LimitDisk, api.LimitPIDs} {
		if times[limit] > since.UnixNano() && (failed || limit != api.LimitPIDs) {
			return limit
		}
	}
	return 0
}
