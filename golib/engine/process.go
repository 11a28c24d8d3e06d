package engine

import (
	"syscall"
	"time"

	"deltabox/golib/api/call"
	"deltabox/golib/engine/session"
	"deltabox/golib/fault"
)

// Process is a background command. It works whenever the command is part of its sandbox's present state.
type Process struct {
	PID int

	sandbox *Sandbox
	job     session.JobID
}

// Start starts a command in the background, and gives a *Process.
func (b *Sandbox) Start(command session.Command) *call.Call {
	if err := checkCommand(command.Text); err != nil {
		return call.Finished(nil, err)
	}
	handle := func(job session.JobID, pid int) call.Discarder { return &Process{PID: pid, sandbox: b, job: job} }
	return b.begin(func(s *session.Session, c *call.Call) { s.Start(c, command, handle) })
}

// Wait gives a *session.Result once the process has ended or the timeout has passed.
func (p *Process) Wait(timeout time.Duration) *call.Call {
	return p.sandbox.begin(func(s *session.Session, c *call.Call) { s.Wait(c, p.job, timeout) })
}

// Read is Wait, but it takes the unread output, and stops waiting when there is some.
func (p *Process) Read(timeout time.Duration) *call.Call {
	return p.sandbox.begin(func(s *session.Session, c *call.Call) { s.Read(c, p.job, timeout) })
}

// Send queues data for the standard input, and then its end if closeInput is set.
func (p *Process) Send(data []byte, closeInput bool) *call.Call {
	return call.Finished(nil, p.sandbox.current().Send(p.job, data, closeInput))
}

// Signal signals the process group.
func (p *Process) Signal(signal syscall.Signal) *call.Call {
	const lastSignal = 64
	if signal < 1 || signal > lastSignal {
		return call.Finished(nil, fault.New(fault.InvalidArgument, "%d is not a signal", int(signal)))
	}
	return p.sandbox.begin(func(s *session.Session, c *call.Call) { s.Signal(c, p.job, signal) })
}

// Forget lets the process run on, and drops its output.
func (p *Process) Forget() { p.sandbox.current().Forget(p.job, false) }

// Discard kills a process whose handle nobody collected.
func (p *Process) Discard() { p.sandbox.current().Forget(p.job, true) }
