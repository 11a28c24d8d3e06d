package protocol

import "deltabox/golib/api"

// The calls of api.Handles.
const (
	Launch        Method[LaunchArguments, api.Command] = "Launch"
	Commands      Method[none, []api.Command]          = "Commands"
	Listen        Method[api.Listener, none]           = "Listen"
	Hear          Method[api.Listener, api.Heard]      = "Hear"
	Leave         Method[api.Listener, none]           = "Leave"
	Feed          Method[FeedArguments, none]          = "Feed"
	SignalCommand Method[SignalArguments, none]        = "SignalCommand"
	ResizeCommand Method[ResizeArguments, none]        = "ResizeCommand"
)

// The arguments of those that have several.
type (
	LaunchArguments struct {
		Options api.RunOptions
		How     api.Launching
	}
	FeedArguments struct {
		Command    api.CommandID
		Data       []byte
		CloseInput bool
	}
	SignalArguments struct {
		Command api.CommandID
		Signal  int
	}
	ResizeArguments struct {
		Command       api.CommandID
		Rows, Columns int
	}
)
