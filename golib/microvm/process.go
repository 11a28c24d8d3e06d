package microvm

import (
	"bytes"
	"syscall"
	"time"

	"deltabox/golib/api/call"
	"deltabox/golib/engine/session"
	"deltabox/golib/microvm/protocol"
)

// Process is a background command. Its methods are engine.Process's.
type Process struct {
	PID int

	sandbox *Sandbox
	id      uint64
}

// Start gives a *Process.
func (b *Sandbox) Start(command session.Command) *call.Call {
	id := b.machine.fleet.serial.Add(1)
	return b.begin(protocol.Request{Op: protocol.Start, Process: id, Command: &command}).give(func(reply *protocol.Reply) any {
		return &Process{PID: int(reply.Number), sandbox: b, id: id}
	})
}

// Wait gives a *session.Result.
func (p *Process) Wait(timeout time.Duration) *call.Call {
	return p.sandbox.begin(protocol.Request{Op: protocol.Wait, Process: p.id, Timeout: timeout}).give(result)
}

// Read gives a *session.Result.
func (p *Process) Read(timeout time.Duration) *call.Call {
	return p.sandbox.begin(protocol.Request{Op: protocol.ReadOutput, Process: p.id, Timeout: timeout}).give(result)
}

// Send queues a copy of data for the standard input.
func (p *Process) Send(data []byte, closeInput bool) *call.Call {
	return p.sandbox.begin(protocol.Request{Op: protocol.Send, Process: p.id, Data: bytes.Clone(data), Flag: closeInput}).give(nil)
}

// Signal signals the process group.
func (p *Process) Signal(signal syscall.Signal) *call.Call {
	return p.sandbox.begin(protocol.Request{Op: protocol.Signal, Process: p.id, Number: int(signal)}).give(nil)
}

// Forget lets the process run on, and drops its output.
func (p *Process) Forget() {
	p.sandbox.machine.tell(protocol.Request{Op: protocol.Forget, Process: p.id})
}

// Discard kills a process whose handle nobody collected.
func (p *Process) Discard() {
	p.sandbox.machine.tell(protocol.Request{Op: protocol.Forget, Process: p.id, Flag: true})
}
