package native

import (
	"syscall"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/engine/session"
	"deltabox/golib/fault"
)

// process is an api.Process. It works whenever its job is part of its sandbox's present state.
type process struct {
	sandbox *sandbox
	job     session.JobID
}

func (b *sandbox) Start(command string, options api.RunOptions) *call.Call[api.Started] {
	return b.current().Start(command, options, func(job session.JobID) api.Process { return &process{b, job} })
}

func (p *process) SandboxID() string { return p.sandbox.ID }

func (p *process) Wait(timeout time.Duration) *call.Call[api.Result] {
	return p.sandbox.current().Wait(p.job, timeout)
}

func (p *process) Read(timeout time.Duration) *call.Call[api.Result] {
	return p.sandbox.current().Read(p.job, timeout)
}

func (p *process) Send(data []byte, closeInput bool) *call.Call[api.Nothing] {
	return call.Finished(api.Nothing{}, p.sandbox.current().Send(p.job, data, closeInput))
}

func (p *process) Kill(signal int) *call.Call[api.Nothing] {
	const lastSignal = 64
	if signal < 1 || signal > lastSignal {
		return call.Failed[api.Nothing](fault.New(fault.InvalidArgument, "%d is not a signal", signal))
	}
	return p.sandbox.current().Kill(p.job, syscall.Signal(signal))
}

func (p *process) Free() { p.sandbox.current().Forget(p.job, false) }

func (p *process) Discard() { p.sandbox.current().Forget(p.job, true) }
