package daemon

import (
	"cmp"
	"context"
	"sync/atomic"
	"syscall"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/server/running"
)

var lastListener atomic.Uint64

// listener hears one command, for one request. Call leave.
type listener struct {
	*caller
	api.Listener
}

func (c *caller) launch(options api.RunOptions, how api.Launching) (_ listener, pid int, _ error) {
	how.Listener = lastListener.Add(1)
	command, err := ask(c.lasting(), func() *call.Call[api.Command] { return c.box.Launch(options, how) })
	return listener{c, api.Listener{Command: command.ID, Number: how.Listener}}, command.PID, err
}

func (c *caller) listen(command api.CommandID) (listener, error) {
	l := listener{c, api.Listener{Command: command, Number: lastListener.Add(1)}}
	_, err := ask(c.lasting(), func() *call.Call[api.Nothing] { return c.box.Listen(l.Listener) })
	return l, err
}

func (l listener) leave() {
	_, _ = ask(l.lasting(), func() *call.Call[api.Nothing] { return l.box.Leave(l.Listener) }) // or it has gone with the state
}

// hear waits for output or the end, and calls idle, unless that is nil, after each long silence.
func (l listener) hear(idle func() error) (api.Heard, error) {
	hearing := running.Begin(l.box, func() *call.Call[api.Heard] { return l.box.Hear(l.Listener) })
	defer hearing.Abandon()
	defer context.AfterFunc(l.ctx, hearing.Cancel)()
	for {
		event, ready := hearing.Poll(l.keepalive)
		if !ready && idle != nil {
			event.Err = idle()
		}
		if event.Err != nil {
			return api.Heard{}, cmp.Or(l.box.Ended(), event.Err)
		} else if ready {
			return event.Value, nil
		}
	}
}

func (c *caller) feed(command api.CommandID, data []byte, closeInput bool) error {
	_, err := ask(c, func() *call.Call[api.Nothing] { return c.box.Feed(command, data, closeInput) })
	return err
}

func (c *caller) signal(command api.CommandID, signal syscall.Signal) error {
	_, err := ask(c, func() *call.Call[api.Nothing] { return c.box.SignalCommand(command, int(signal)) })
	return err
}
