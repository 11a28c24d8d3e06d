package agent

import (
	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/engine/backend"
	"deltabox/golib/microvm/protocol"
)

func init() {
	onSandbox(protocol.Launch, func(_ *exchange, box backend.Sandbox, a protocol.LaunchArguments) *call.Call[api.Command] {
		return box.Launch(a.Options, a.How)
	})
	onSandbox(protocol.Commands, func(_ *exchange, box backend.Sandbox, _ none) *call.Call[[]api.Command] {
		return box.Commands()
	})
	onSandbox(protocol.Listen, func(_ *exchange, box backend.Sandbox, a api.Listener) *call.Call[none] {
		return box.Listen(a)
	})
	onSandbox(protocol.Hear, func(_ *exchange, box backend.Sandbox, a api.Listener) *call.Call[api.Heard] {
		return box.Hear(a)
	})
	onSandbox(protocol.Leave, func(_ *exchange, box backend.Sandbox, a api.Listener) *call.Call[none] {
		return box.Leave(a)
	})
	onSandbox(protocol.Feed, func(_ *exchange, box backend.Sandbox, a protocol.FeedArguments) *call.Call[none] {
		return box.Feed(a.Command, a.Data, a.CloseInput)
	})
	onSandbox(protocol.SignalCommand, func(_ *exchange, box backend.Sandbox, a protocol.SignalArguments) *call.Call[none] {
		return box.SignalCommand(a.Command, a.Signal)
	})
	onSandbox(protocol.ResizeCommand, func(_ *exchange, box backend.Sandbox, a protocol.ResizeArguments) *call.Call[none] {
		return box.ResizeCommand(a.Command, a.Rows, a.Columns)
	})
}
