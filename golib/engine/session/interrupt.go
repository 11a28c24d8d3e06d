package session

import (
	"context"
	"slices"
	"syscall"
	"time"

	"deltabox/golib/engine/repl"
)

const (
	// interruptStep is how long each force of interrupt is given to work.
	interruptStep = 500 * time.Millisecond
	// lastWait follows the final one. Then the call returns, and its request goes on as an orphan.
	lastWait = 250 * time.Millisecond
)

// interrupted is the reply for a request that was stopped before it answered.
var interrupted = repl.Reply{ExitCode: -int(syscall.SIGINT)}

// stop handles a request's timeout or cancellation.
func (c *replClient) stop(r *request) {
	if r != c.current {
		c.queue = slices.DeleteFunc(c.queue, func(queued *request) bool { return queued == r })
		c.session.answer(r.waiter, interrupted)
		if !c.busy || c.current != nil {
			return
		}
		// It was waiting behind an orphan, which nobody else can stop.
	}
	if !c.escalating {
		c.escalate(repl.Polite)
	}
}

// resume sends an interrupt that a checkpoint caught on its way.
func (c *replClient) resume() {
	if c.owed != 0 {
		c.escalate(c.owed)
	}
}

func (c *replClient) escalate(force repl.Force) {
	c.escalating, c.owed = true, force
	c.signal()
	next, wait := func() { c.escalate(force + 1) }, interruptStep
	if force == repl.Final {
		next, wait = c.giveUp, lastWait
	}
	job, serial := c.job, c.serial
	time.AfterFunc(wait, func() {
		c.session.locked(func() {
			if c.busy && c.job == job && c.serial == serial {
				next()
			}
		})
	})
}

func (c *replClient) giveUp() {
	c.escalating = false
	c.session.drainOutput(c.job)
	c.release(interrupted)
}

// signal sends the interrupt that is owed, if the REPL is ready for it.
func (c *replClient) signal() {
	if c.owed == 0 || !c.announced || c.signalling {
		return
	}
	s := c.session
	c.signalling = true
	s.background(func(ctx context.Context) {
		var force repl.Force
		var target repl.Target
		var job JobID
		// The request may have finished while a checkpoint kept us from the drivers.
		s.locked(func() {
			if force, c.owed = c.owed, 0; force != 0 {
				job = c.job
				target = repl.Target{Generation: s.generation, PID: s.jobs[job].pid, Serial: c.serial, Older: c.older}
			}
		})
		var followUp []byte
		if force != 0 {
			followUp = c.protocol.Interrupt(ctx, target, force)
		}
		s.locked(func() {
			if len(followUp) > 0 {
				s.channels.Send(job.channel(inputRole), followUp)
			}
			c.signalling = false
			c.signal()
			c.advance()
		})
	})
}
