package native

import (
	"deltabox/golib/api"
	"deltabox/golib/api/call"
)

func (b *sandbox) Launch(options api.RunOptions, how api.Launching) *call.Call[api.Command] {
	return b.current().Launch(options, how)
}

func (b *sandbox) Commands() *call.Call[[]api.Command] {
	return b.current().Commands()
}

func (b *sandbox) Listen(listener api.Listener) *call.Call[api.Nothing] {
	return b.current().Listen(listener)
}

func (b *sandbox) Hear(listener api.Listener) *call.Call[api.Heard] {
	return b.current().Hear(listener)
}

func (b *sandbox) Leave(listener api.Listener) *call.Call[api.Nothing] {
	return b.current().Leave(listener)
}

func (b *sandbox) Feed(command api.CommandID, data []byte, closeInput bool) *call.Call[api.Nothing] {
	return b.current().Feed(command, data, closeInput)
}

func (b *sandbox) SignalCommand(command api.CommandID, signal int) *call.Call[api.Nothing] {
	return b.current().SignalCommand(command, signal)
}

func (b *sandbox) ResizeCommand(command api.CommandID, rows, columns int) *call.Call[api.Nothing] {
	return b.current().ResizeCommand(command, rows, columns)
}
