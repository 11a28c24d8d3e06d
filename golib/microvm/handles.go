package microvm

import (
	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/microvm/protocol"
)

func (b *sandbox) Launch(options api.RunOptions, how api.Launching) *call.Call[api.Command] {
	return beginOn(b, protocol.Launch, protocol.LaunchArguments{Options: options, How: how}).asCall()
}

func (b *sandbox) Commands() *call.Call[[]api.Command] {
	return beginOn(b, protocol.Commands, api.Nothing{}).asCall()
}

func (b *sandbox) Listen(listener api.Listener) *call.Call[api.Nothing] {
	return beginOn(b, protocol.Listen, listener).asCall()
}

func (b *sandbox) Hear(listener api.Listener) *call.Call[api.Heard] {
	return beginOn(b, protocol.Hear, listener).asCall()
}

func (b *sandbox) Leave(listener api.Listener) *call.Call[api.Nothing] {
	return beginOn(b, protocol.Leave, listener).asCall()
}

func (b *sandbox) Feed(command api.CommandID, data []byte, closeInput bool) *call.Call[api.Nothing] {
	return beginOn(b, protocol.Feed, protocol.FeedArguments{Command: command, Data: data, CloseInput: closeInput}).asCall()
}

func (b *sandbox) SignalCommand(command api.CommandID, signal int) *call.Call[api.Nothing] {
	return beginOn(b, protocol.SignalCommand, protocol.SignalArguments{Command: command, Signal: signal}).asCall()
}

func (b *sandbox) ResizeCommand(command api.CommandID, rows, columns int) *call.Call[api.Nothing] {
	return beginOn(b, protocol.ResizeCommand, protocol.ResizeArguments{Command: command, Rows: rows, Columns: columns}).asCall()
}
