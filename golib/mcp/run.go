package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/api"
)

const (
	defaultTimeout = 50 // seconds; many clients give up on a call after a minute, and its output would be lost
	maxTimeout     = 3600
	maxOutput      = 8 << 20
	// startupWait lets a background command that cannot start say so in the same call.
	startupWait = 250 * time.Millisecond
)

type timed struct {
	Timeout float64 `json:"timeout,omitempty" jsonschema:"seconds until it is stopped; default: 50, at most 3600"`
}

func (t timed) options() (api.RunOptions, error) {
	if t.Timeout < 0 || t.Timeout > maxTimeout {
		return api.RunOptions{}, fmt.Errorf("timeout is in seconds, up to %d: for a longer job, use `run` with `background`", maxTimeout)
	}
	timeout := time.Duration(cmp.Or(t.Timeout, defaultTimeout) * float64(time.Second))
	return api.RunOptions{Timeout: max(timeout, time.Millisecond), MaxOutput: maxOutput}, nil
}

type runArguments struct {
	Command string `json:"command"`
	timed
	Background bool `json:"background,omitempty" jsonschema:"leave it running with no timeout, and give the path of its log"`
	target
}

func (s *session) run(ctx context.Context, box *sandbox, asked runArguments) (*reply, error) {
	if asked.Background && asked.Timeout != 0 {
		return nil, errors.New("a background command has no timeout: leave that out, or begin the command with `timeout SECONDS`")
	} else if asked.Background {
		return s.start(ctx, box, asked.Command)
	}
	options, err := asked.options()
	if err != nil {
		return nil, err
	}
	options.MergeOutput = true
	result, err := box.Run(asked.Command, options).Within(ctx)
	if err != nil {
		return nil, err
	}
	r := s.report(ctx, box, result.Stdout, result)
	switch {
	case result.TimedOut:
		r.fail("Timed out after %v, and was killed. Pass a longer `timeout`, or set `background`.", options.Timeout)
	case result.ExitCode < 0:
		r.fail("Killed by signal %d %s", -result.ExitCode, unix.SignalName(syscall.Signal(-result.ExitCode)))
	case result.ExitCode > 0:
		r.fail("Exit code %d", result.ExitCode)
	case len(r.Content) == 0:
		r.note("Exit code 0, with no output")
	}
	return r, nil
}

// start keeps no handle. With its output in a file, a command goes through rollbacks and forks like the rest of the sandbox.
func (s *session) start(ctx context.Context, box *sandbox, command string) (*reply, error) {
	log, err := s.newLog(ctx, box, nil)
	if err != nil {
		return nil, err
	}
	quoted := "'" + strings.ReplaceAll(command, "'", `'\''`) + "'"
	script := fmt.Sprintf(`exec </dev/null >>%s 2>&1; "/bin/$0" -c -- %s; code=$?; echo "[Exit code $code]"; exit $code`, log, quoted)
	started, err := box.Start(script, api.RunOptions{}).Within(ctx)
	if err != nil {
		return nil, err
	}
	result, err := started.Process.Wait(startupWait).Within(ctx)
	if err != nil {
		started.Discard()
		return nil, err
	}
	started.Process.Free()
	if result.Running {
		return say("It is running. Its output goes to %s, and its exit code will follow there. To stop it, run `kill -- -%d`.", log, started.PID), nil
	}
	printed, err := read(ctx, box, log)
	if err != nil {
		return nil, err
	}
	r := s.report(ctx, box, printed, result).note("It has ended already. Its log is %s.", log)
	r.IsError = result.ExitCode != 0
	return r, nil
}

// newLog lies outside the workspace, where no diff has it.
func (s *session) newLog(ctx context.Context, box *sandbox, data []byte) (string, error) {
	path := fmt.Sprintf("/tmp/deltabox-logs/%d.log", s.logs.Add(1))
	_, err := box.WriteFile(path, data).Within(ctx)
	return path, err
}

var limitNames = map[api.Limit]string{api.LimitMemory: "memory", api.LimitPIDs: "processes", api.LimitDisk: "disk"}

// report begins the reply of anything that has run.
func (s *session) report(ctx context.Context, box *sandbox, output []byte, result api.Result) *reply {
	r := new(reply).text(shorten(output, func() string {
		if s.settings.Disk == 0 { // or the log could take the sandbox past its limit
			if log, err := s.newLog(ctx, box, output); err == nil {
				return "They are in " + log + ", for `read_file` or grep."
			}
		}
		return "To see them, send the output to a file, and read that."
	}))
	if result.Truncated {
		r.note("The output passed %d MiB, so more of its middle is missing than that count, and from the log too.", maxOutput>>20)
	}
	if !isText(output) {
		r.note(escapesNote)
	}
	if result.Exceeded != 0 {
		r.fail("The sandbox ran into its limit on %s, which only the user can raise. Use less, free some, or `rollback`.", limitNames[result.Exceeded])
	}
	return r
}
