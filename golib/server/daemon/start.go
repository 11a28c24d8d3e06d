package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"google.golang.org/protobuf/proto"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/server/daemon/messages"
	"deltabox/golib/server/running"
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
	l, pid, err := c.launch(options, api.Launching{Input: request.Stdin == nil || *request.Stdin})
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
	if options.Env = c.box.Defaults.WithEnv(program.GetEnvs()).Environ(); slices.Contains(program.GetArgs(), "-l") {
		running.Attached(c.box, addProfile)
		options.Env = append(options.Env, "DELTABOX_PATH="+variable(slices.Concat(c.env, options.Env), "PATH"))
	}
	options.Label, err = proto.Marshal(&messages.Label{Start: request})
	return options, err
}

// The SDKs run each command in a login shell, and most /etc/profile files replace the PATH. Commands would then miss the
// sandbox's Python, and all that an image or a client has put there.
const (
	profilePath = "/etc/profile.d/00-deltabox-path.sh"
	profile     = "PATH=${DELTABOX_PATH:-$PATH}\nunset DELTABOX_PATH\n"
)

type profileAdded struct{}

// addProfile lets a command run even where the disk is full, since that may be the one to make room.
func addProfile(box *running.Sandbox) profileAdded {
	present, _ := running.Call(box.Life, box, func() *call.Call[api.Exists] { return box.FileExists(profilePath) })
	if !present.Exists {
		_, _ = running.Call(box.Life, box, func() *call.Call[api.Nothing] { return box.WriteFileAs(profilePath, []byte(profile), superuser) })
	}
	return profileAdded{}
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
