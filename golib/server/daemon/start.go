package daemon

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"google.golang.org/protobuf/proto"

	"deltabox/golib/api"
	"deltabox/golib/server/daemon/messages"
)

// start gives the command the request's timeout, as E2B does. It holds even if the client has disconnected.
func start(c *caller, request *messages.Start, send func(*messages.Report) error) error {
	options, err := c.optionsFor(request)
	if err != nil {
		return err
	}
	if deadline, has := c.ctx.Deadline(); has {
		options.Timeout = max(time.Until(deadline), 1)
	}
	how := api.Launching{Input: request.Stdin == nil || *request.Stdin}
	l, pid, err := c.launch(options, how)
	if errors.Is(err, syscall.ENOENT) && options.Args[0] == "/bin/bash" { // the SDKs always name it, and images such as Alpine lack it
		options.Args[0] = "/bin/sh"
		l, pid, err = c.launch(options, how)
	}
	if errors.Is(err, syscall.ENOENT) {
		return invalid("%v", err) // NotFound would be taken for a missing process
	} else if err != nil {
		return err
	}
	return l.report(pid, options.PTY, send)
}

func (c *caller) optionsFor(request *messages.Start) (options api.RunOptions, err error) {
	program, size := request.GetProcess(), request.GetPty().GetSize()
	options = api.RunOptions{
		Args: append([]string{program.GetCmd()}, program.GetArgs()...), User: c.user,
		Env: c.box.Defaults.WithEnv(program.GetEnvs()).Environ(),
		PTY: request.Pty != nil, Rows: int(size.GetRows()), Columns: int(size.GetCols()),
	}
	for name := range program.GetEnvs() {
		if strings.Contains(name, "=") {
			return options, invalid("the variable's name %.40q has an equals sign", name)
		}
	}
	if options.Dir, err = c.resolve(program.GetCwd()); err != nil {
		return options, err
	}
	options.Label, err = proto.Marshal(&messages.Label{Start: request})
	return options, err
}

// reconnect gives the output from now on.
func reconnect(c *caller, request *messages.Selection, send func(*messages.Report) error) error {
	found, err := c.find(request.GetProcess())
	if err != nil {
		return err
	}
	l, err := c.listen(found.ID)
	if err != nil {
		return err
	}
	return l.report(found.PID, found.Start.Pty != nil, send)
}

func (l listener) report(pid int, terminal bool, send func(*messages.Report) error) error {
	defer l.leave()
	tell := func(event *messages.Report_Event) error { return send(&messages.Report{Event: event}) }
	if err := tell(&messages.Report_Event{Start: &messages.Report_Started{Pid: uint32(pid)}}); err != nil {
		return err
	}
	for {
		heard, err := l.hear(func() error { return tell(&messages.Report_Event{Keepalive: &messages.Empty{}}) })
		if err != nil {
			return err
		}
		for _, piece := range heard.Pieces {
			output := &messages.Report_Output{Stdout: piece.Data}
			if terminal {
				output = &messages.Report_Output{Pty: piece.Data}
			} else if piece.Stderr {
				output = &messages.Report_Output{Stderr: piece.Data}
			}
			if err := tell(&messages.Report_Event{Data: output}); err != nil {
				return err
			}
		}
		if heard.Over && heard.TimedOut {
			return fmt.Errorf("the command has reached the timeout that it was started with: %w", context.DeadlineExceeded)
		} else if heard.Over {
			return tell(&messages.Report_Event{End: ending(heard)})
		}
	}
}

var limitNames = map[api.Limit]string{api.LimitMemory: "memory", api.LimitPIDs: "processes", api.LimitDisk: "disk"}

func ending(heard api.Heard) *messages.Report_Ended {
	end := &messages.Report_Ended{ExitCode: int32(heard.ExitCode), Exited: true, Status: fmt.Sprint("exit status ", heard.ExitCode)}
	if heard.ExitCode < 0 {
		end = &messages.Report_Ended{ExitCode: -1, Status: fmt.Sprint("signal: ", syscall.Signal(-heard.ExitCode))}
	}
	if limit := limitNames[heard.Exceeded]; limit != "" {
		end.Error = new(end.Status + ": the sandbox has reached its limit on " + limit)
	} else if heard.ExitCode != 0 {
		end.Error = new(end.Status)
	}
	return end
}
