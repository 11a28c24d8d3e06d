package session

import (
	"time"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/engine/output"
	"deltabox/golib/engine/repl"
)

// waiter is a call that waits for something inside the sandbox. The session's lock guards it.
type waiter struct {
	call    *call.Call[api.Result]
	options api.RunOptions
	output  output.Capture
	timer   *time.Timer
	since   time.Time
	// stop starts to end the wait, on a timeout or a cancellation. It runs at most once.
	stop                          func()
	timedOut, cancelled, finished bool
}

// addWaiter registers a call, or fails it and gives nil if the session has ended.
func (s *Session) addWaiter(c *call.Call[api.Result], options api.RunOptions) *waiter {
	if err := s.ended(); err != nil {
		c.Fail(err)
		return nil
	}
	l := &waiter{call: c, options: options, since: time.Now(), output: output.NewCapture(int(options.MaxOutput))}
	s.waiters[l] = struct{}{}
	stopper := func(reason *bool) func() {
		return func() {
			s.locked(func() {
				if !l.finished && !l.stopped() {
					*reason = true
					l.stop()
				}
			})
		}
	}
	c.OnCancel(stopper(&l.cancelled))
	if options.Timeout > 0 {
		l.timer = time.AfterFunc(options.Timeout, stopper(&l.timedOut))
	}
	return l
}

func (l *waiter) stopped() bool { return l.timedOut || l.cancelled }

func (l *waiter) print(stderr bool, data []byte) {
	l.output.Add(stderr, data)
	if l.options.Stream {
		l.call.Stream(stderr, data, max(l.output.Limit(), output.DefaultLimit))
	}
}

// answer ends a call with its output and a reply.
func (s *Session) answer(l *waiter, reply repl.Reply) {
	if l.cancelled {
		s.finish(l, api.Result{}, call.ErrCancelled)
		return
	}
	if reply.Notice != "" {
		l.print(true, []byte(reply.Notice))
	}
	result := resultOf(l.output.Take())
	result.ExitCode, result.Running, result.TimedOut = reply.ExitCode, reply.Running, l.timedOut
	result.Text, result.Error, result.Displays = reply.Text, reply.Error, reply.Displays
	if !s.sandbox.Limits.CanBeExceeded() {
		s.finish(l, result, nil)
	} else {
		s.finishWithLimits(l, result)
	}
}

func resultOf(printed output.Output) api.Result {
	return api.Result{Stdout: printed.Stdout, Stderr: printed.Stderr, Truncated: printed.Truncated}
}

func (s *Session) finish(l *waiter, value api.Result, err error) {
	if s.removeWaiter(l) {
		l.call.Finish(value, err)
	}
}

// removeWaiter reports whether the call was still waiting.
func (s *Session) removeWaiter(l *waiter) bool {
	waiting := !l.finished
	l.finished = true
	delete(s.waiters, l)
	if l.timer != nil {
		l.timer.Stop()
	}
	return waiting
}
