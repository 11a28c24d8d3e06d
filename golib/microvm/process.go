package microvm

import (
	"context"
	"strconv"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/microvm/protocol"
)

// process is an api.Process.
type process struct {
	sandbox *sandbox
	id      string
}

func (b *sandbox) Start(command string, options api.RunOptions) *call.Call[api.Started] {
	p := &process{b, strconv.FormatUint(b.machine.backend.lastProcess.Add(1), 10)}
	x := beginOn(b, protocol.Start, protocol.StartArguments{ID: p.id, Command: command, Options: options})
	return call.New[api.Started](nil).Go(func(ctx context.Context) (api.Started, error) {
		pid, err := x.finish(ctx)
		return api.Started{Process: p, PID: pid, Running: true}, err
	})
}

// onProcess takes how long the call may wait, which is negative if there is no limit.
func onProcess[Arguments, Result any](p *process, method protocol.Method[Arguments, Result], arguments Arguments, timeout time.Duration) *call.Call[Result] {
	x := begin(p.sandbox.machine, method, p.id, arguments)
	x.scope, x.options.Timeout = p.sandbox.life, timeout+1
	return x.asCall()
}

func (p *process) SandboxID() string { return p.sandbox.id }

func (p *process) Wait(timeout time.Duration) *call.Call[api.Result] {
	return onProcess(p, protocol.Wait, timeout, timeout)
}

func (p *process) Read(timeout time.Duration) *call.Call[api.Result] {
	return onProcess(p, protocol.ReadOutput, timeout, timeout)
}

func (p *process) Send(data []byte, closeInput bool) *call.Call[api.Nothing] {
	return onProcess(p, protocol.Send, protocol.SendArguments{Data: data, CloseInput: closeInput}, call.Forever)
}

func (p *process) Resize(rows, columns int) *call.Call[api.Nothing] {
	return onProcess(p, protocol.Resize, [2]int{rows, columns}, call.Forever)
}

func (p *process) Kill(signal int) *call.Call[api.Nothing] {
	return onProcess(p, protocol.Kill, signal, call.Forever)
}

func (p *process) Free() { begin(p.sandbox.machine, protocol.Free, p.id, false).inBackground() }

func (p *process) Discard() { begin(p.sandbox.machine, protocol.Free, p.id, true).inBackground() }
