package agent

import (
	"context"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/engine/backend"
	"deltabox/golib/fault"
	"deltabox/golib/microvm/protocol"
)

type none = api.Nothing

func finished(err error) *call.Call[none] { return call.Finished(none{}, err) }

// onSandbox declares a call on the sandbox that the request names.
func onSandbox[Arguments, Result any](method protocol.Method[Arguments, Result], start func(*exchange, backend.Sandbox, Arguments) *call.Call[Result]) {
	handleCall(method, func(x *exchange, arguments Arguments) *call.Call[Result] {
		return withSandbox(x, func(box backend.Sandbox) *call.Call[Result] { return start(x, box, arguments) })
	})
}

func withSandbox[T any](x *exchange, start func(backend.Sandbox) *call.Call[T]) *call.Call[T] {
	if box, known := x.sandboxes.get(x.Subject); known {
		return start(box)
	}
	return call.Failed[T](backend.ErrClosed)
}

func onProcess[Arguments, Result any](method protocol.Method[Arguments, Result], start func(api.Process, Arguments) *call.Call[Result]) {
	handleCall(method, func(x *exchange, arguments Arguments) *call.Call[Result] {
		if process, known := x.processes.get(x.Subject); known {
			return start(process, arguments)
		}
		return call.Failed[Result](fault.New(fault.StaleHandle, "the process handle has been freed"))
	})
}

func init() {
	handleCall(protocol.Stats, func(x *exchange, _ none) *call.Call[api.Stats] {
		var stats api.Stats
		x.backend.AddStats(&stats)
		return call.Finished(stats, nil)
	})
	handleCall(protocol.Settle, func(x *exchange, _ none) *call.Call[none] {
		return call.New[none](nil).Go(func(ctx context.Context) (none, error) { return none{}, x.backend.Settle(ctx) })
	})
	handleCall(protocol.SetBudget, func(x *exchange, budget protocol.Budget) *call.Call[none] {
		x.backend.SetBudget(budget.Memory, budget.NoSpares)
		return finished(nil)
	})
	handleCall(protocol.SetClock, func(x *exchange, nanoseconds int64) *call.Call[none] { return finished(x.SetClock(nanoseconds)) })
	handleCall(protocol.Close, func(x *exchange, _ none) *call.Call[none] {
		x.sandboxes.remove(x.Subject, backend.Sandbox.Close)
		return finished(nil)
	})
	onSandbox(protocol.Footprint, func(_ *exchange, box backend.Sandbox, _ none) *call.Call[api.Footprint] {
		return call.New[api.Footprint](nil).Go(box.Footprint)
	})

	handle(protocol.Start, func(x *exchange, a protocol.StartArguments) func() (int, error) {
		starting := withSandbox(x, func(box backend.Sandbox) *call.Call[api.Started] { return box.Start(a.Command, a.Options) })
		return func() (int, error) {
			started, err := follow(x, starting)
			if err == nil {
				x.processes.put(a.ID, started.Process)
			}
			return started.PID, err
		}
	})
	onProcess(protocol.Wait, func(p api.Process, timeout time.Duration) *call.Call[api.Result] { return p.Wait(timeout) })
	onProcess(protocol.ReadOutput, func(p api.Process, timeout time.Duration) *call.Call[api.Result] { return p.Read(timeout) })
	onProcess(protocol.Send, func(p api.Process, a protocol.SendArguments) *call.Call[none] { return p.Send(a.Data, a.CloseInput) })
	onProcess(protocol.Resize, func(p api.Process, size [2]int) *call.Call[none] { return p.Resize(size[0], size[1]) })
	onProcess(protocol.Kill, api.Process.Kill)
	handleCall(protocol.Free, func(x *exchange, kill bool) *call.Call[none] {
		if kill {
			x.processes.remove(x.Subject, api.Process.Discard)
		} else {
			x.processes.remove(x.Subject, api.Process.Free)
		}
		return finished(nil)
	})
}
