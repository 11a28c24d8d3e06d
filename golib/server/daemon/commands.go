package daemon

import (
	"cmp"
	"errors"
	"net/http"
	"syscall"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/server/daemon/messages"
	"deltabox/golib/server/web"
)

// command is a client's, or a watcher.
type command struct {
	ID  api.CommandID
	PID int
	*messages.Label
}

// commands reads the labels of only those that wanted accepts.
func (c *caller) commands(wanted func(api.Command) bool) (found []command, _ error) {
	all, err := ask(c, c.box.Commands)
	for _, one := range all {
		if label := new(messages.Label); wanted(one) && proto.Unmarshal(one.Label, label) == nil {
			found = append(found, command{one.ID, one.PID, label})
		}
	}
	return found, err
}

func (c *caller) find(selector *messages.Selector) (command, error) {
	if selector == nil || (selector.Pid == nil) == (selector.Tag == nil) {
		return command{}, invalid("name a process by its pid or by its tag")
	}
	all, err := c.commands(func(one api.Command) bool { return selector.Pid == nil || one.PID == int(*selector.Pid) })
	if err != nil {
		return command{}, err
	}
	for _, one := range all {
		if one.Start != nil && (selector.Tag == nil || one.Start.Tag != nil && *one.Start.Tag == *selector.Tag) {
			return one, nil
		}
	}
	if selector.Tag != nil {
		return command{}, web.Fail(http.StatusNotFound, "process with tag %.200q not found", *selector.Tag)
	}
	return command{}, web.Fail(http.StatusNotFound, "process with pid %d not found", *selector.Pid)
}

func listCommands(c *caller, _ *messages.Empty) (*messages.Commands, error) {
	all, err := c.commands(func(api.Command) bool { return true })
	list := &messages.Commands{}
	for _, one := range all {
		if one.Start != nil {
			list.Processes = append(list.Processes, &messages.Commands_Command{Config: one.Start.Process, Pid: uint32(one.PID), Tag: one.Start.Tag})
		}
	}
	return list, err
}

func resize(c *caller, request *messages.Resize) (*messages.Empty, error) {
	found, err := c.find(request.Process)
	if size := request.GetPty().GetSize(); err == nil && size != nil {
		_, err = ask(c, func() *call.Call[api.Nothing] { return c.box.ResizeCommand(found.ID, int(size.Rows), int(size.Cols)) })
	}
	return &messages.Empty{}, err
}

// kill signals the whole group, so that no part of a pipeline runs on unseen.
func kill(c *caller, request *messages.Kill) (*messages.Empty, error) {
	if request.Signal != messages.Kill_SIGNAL_SIGKILL && request.Signal != messages.Kill_SIGNAL_SIGTERM {
		return nil, invalid("the signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM")
	}
	found, err := c.find(request.Process)
	if err != nil {
		return nil, err
	}
	return &messages.Empty{}, c.signal(found.ID, syscall.Signal(request.Signal))
}

func sendInput(c *caller, request *messages.Input) (*messages.Empty, error) {
	found, err := c.find(request.Process)
	if err != nil {
		return nil, err
	}
	return &messages.Empty{}, c.give(found, request.Input)
}

func streamInput(c *caller, from *connect.ClientStream[messages.StreamedInput]) (_ *messages.Empty, err error) {
	var found command
	for err == nil && from.Receive() {
		switch piece := from.Msg(); {
		case piece.Start != nil:
			found, err = c.find(piece.Start.Process)
		case piece.Data != nil && found.Label == nil:
			err = invalid("the stream has input before it has named a process")
		case piece.Data != nil:
			err = c.give(found, piece.Data.Input)
		}
	}
	return &messages.Empty{}, cmp.Or(err, from.Err())
}

func (c *caller) give(to command, input *messages.Input_Bytes) error {
	data, misplaced, place := input.GetStdin(), input.GetPty(), "has no terminal: send its input to stdin"
	if to.Start.Pty != nil {
		data, misplaced, place = misplaced, data, "has a terminal: send its input to the pty"
	}
	if len(misplaced) > 0 {
		return invalid("process %d %s", to.PID, place)
	}
	err := c.feed(to.ID, data, false)
	if errors.Is(err, syscall.EPIPE) {
		return invalid("the stdin of process %d is closed, or it was started without stdin", to.PID)
	}
	return err
}

func closeInput(c *caller, request *messages.Selection) (*messages.Empty, error) {
	found, err := c.find(request.Process)
	if err != nil {
		return nil, err
	} else if found.Start.Pty != nil {
		return nil, invalid("process %d has a terminal, whose input cannot be closed: send Ctrl-D (0x04)", found.PID)
	}
	return &messages.Empty{}, c.feed(found.ID, nil, true)
}
