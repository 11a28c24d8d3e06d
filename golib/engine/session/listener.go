package session

import (
	"time"

	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine/output"
	"deltabox/golib/engine/repl"
)

// Options are common to everything that runs.
type Options struct {
	Timeout   time.Duration // zero is none
	MaxOutput int           // zero is output.DefaultLimit
	Stream    bool
}

// Result is what running something gives.
type Result struct {
	output.Output
	repl.Reply
	TimedOut bool
	Exceeded driver.Limit // one that the sandbox ran into during the call
	Running  bool         // of a background process; ExitCode is then not known
}

// listener is a call that waits for something inside the sandbox. The session's lock guards it.
type listener struct {
	call    *call.Call
	options Options
	output  output.Capture
	timer   *time.Timer
	since   time.Time
	// stop starts to end the wait, on a timeout or a cancellation. It runs at most once.
	stop                          func()
	timedOut, cancelled, finished bool
}

// listen registers a call, or fails it and gives nil if the session has ended.
func (s *Session) listen(c *call.Call, options Options) *listener {
	if err := s.ended(); err != nil {
		c.Fail(err)
		return nil
	}
	l := &listener{call: c, options: options, since: time.Now(), output: output.NewCapture(options.MaxOutput)}
	s.listeners[l] = struct{}{}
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

func (l *listener) stopped() bool { return l.timedOut || l.cancelled }

func (l *listener) print(stderr bool, data []byte) {
	l.output.Add(stderr, data)
	if l.options.Stream {
		l.call.Stream(stderr, data, max(l.output.Limit(), output.DefaultLimit))
	}
}

// answer ends a call with its output and a reply.
func (s *Session) answer(l *listener, reply repl.Reply) {
	if l.cancelled {
		s.finish(l, nil, call.ErrCancelled)
		return
	}
	if reply.Notice != "" {
		l.print(true, []byte(reply.Notice))
	}
	result := &Result{Output: l.output.Take(), Reply: reply, TimedOut: l.timedOut}
	if s.limits == (driver.Limits{}) {
		s.finish(l, result, nil)
	} else {
		s.finishWithLimits(l, result)
	}
}

func (s *Session) finish(l *listener, value any, err error) {
	if s.dismiss(l) {
		l.call.Finish(value, err)
	}
}

// dismiss reports whether the call was still waiting.
func (s *Session) dismiss(l *listener) bool {
	waiting := !l.finished
	l.finished = true
	delete(s.listeners, l)
	if l.timer != nil {
		l.timer.Stop()
	}
	return waiting
}
