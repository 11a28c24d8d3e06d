package session

import (
	"context"
	"slices"
	"syscall"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/engine/repl"
)

const (
	// interruptStep is how long each force of interrupt is given to work.
	interruptStep = 500 * time.Millisecond
	// lastWait follows the final one. Then the call returns, and its request goes on as an orphan.
	lastWait = 250 * time.Millisecond
	// stuckPatience is how long a request waits behind such an orphan.
	stuckPatience = time.Second
	// startPatience takes its place while the REPL has not begun the orphan, and so has had no interrupt.
	startPatience = 10 * time.Second
)

// interrupted is the reply for a request that was stopped before it answered.
var interrupted = repl.Reply{ExitCode: -int(syscall.SIGINT)}

// runsOn is the reply for a request that no interrupt has stopped.
var runsOn = repl.Reply{
	ExitCode: interrupted.ExitCode, Running: true,
	Notice: "deltabox: this did not stop when it was interrupted, and is still running\n",
}

// stop handles a request's timeout or cancellation.
func (c *replClient) stop(r *request) {
	if r != c.current {
		if c.stuck && r.timedOut {
			c.refuse(r)
		} else if c.dequeue(r) {
			c.session.answer(r.waiter, interrupted)
		}
		if !c.busy || c.current != nil {
			return
		}
		// It was waiting behind an orphan, which nobody else can stop.
	}
	if !c.escalating {
		c.escalate(repl.Polite)
	}
}

// dequeue reports whether the request was waiting for its turn.
func (c *replClient) dequeue(r *request) bool {
	before := len(c.queue)
	c.queue = slices.DeleteFunc(c.queue, func(queued *request) bool { return queued == r })
	return len(c.queue) < before
}

// resume goes on with the interrupts that a checkpoint caught on their way.
func (c *replClient) resume() {
	if c.owed != 0 {
		c.escalate(c.owed)
	} else if c.tried != 0 && !c.stuck {
		c.awaitEffect(c.tried)
	}
}

func (c *replClient) escalate(force repl.Force) {
	c.owed, c.tried = force, force
	c.signal()
	c.awaitEffect(force)
}

func (c *replClient) awaitEffect(force repl.Force) {
	c.escalating = true
	next, wait := func() { c.escalate(force + 1) }, interruptStep
	if force == repl.Final {
		next, wait = c.giveUp, lastWait
	}
	c.unlessAnswered(wait, next)
}

// unlessAnswered runs next after a while, if the present request is still running then.
func (c *replClient) unlessAnswered(wait time.Duration, next func()) {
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
	c.escalating, c.stuck = false, true
	c.session.drainOutput(c.job)
	c.release(runsOn)
	for _, r := range c.queue {
		c.refuseLater(r)
	}
}

func (c *replClient) refuseLater(r *request) {
	wait := stuckPatience
	if !c.announced {
		wait = startPatience
	}
	c.unlessAnswered(wait, func() { c.refuse(r) })
}

func (c *replClient) refuse(r *request) {
	if c.dequeue(r) {
		c.session.finish(r.waiter, api.Result{}, c.protocol.Busy(c.session.jobs[c.job].pid))
	}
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
