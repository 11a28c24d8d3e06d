package steps

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/fault"
	"deltabox/golib/server/running"
)

const (
	maxOutput = 1 << 20
	// lastWords is how much of its output a command's failure has.
	lastWords = 2000
)

// logIn gives a command the shell that the SDKs' commands get.
func (r *Runner) logIn(ctx context.Context, as running.Defaults, command string) (options api.RunOptions, _ error) {
	home, err := r.homeOf(ctx, as.User)
	if err != nil {
		return options, err
	} else if as.Dir == "" {
		as.Dir = home
	}
	shell := "/bin/sh"
	bash, err := r.Box.FileExists("/bin/bash").Within(ctx)
	if bash.Exists {
		shell = "/bin/bash"
	}
	return api.RunOptions{
		Args: []string{shell, "-l", "-c", command}, User: as.User, Dir: as.Dir, Env: as.Environ(), MergeOutput: true, MaxOutput: maxOutput,
	}, err
}

// homeOf gives / for a user who has none.
func (r *Runner) homeOf(ctx context.Context, user string) (string, error) {
	home, err := output(ctx, r.Box, `cd 2>/dev/null; printf %s "$PWD"`, api.RunOptions{User: user, Dir: "/"})
	if fault.Is(err, fault.InvalidArgument) {
		return "", fmt.Errorf("command failed: unauthenticated: invalid username: '%.100s': %w", user, err) // clients match the start
	}
	return home, err
}

func (r *Runner) stream(ctx context.Context, options api.RunOptions) error {
	options.Stream = true
	command := r.Box.Run("", options)
	defer context.AfterFunc(ctx, command.Cancel)()
	for {
		switch event, _ := command.Poll(call.Forever); {
		case !event.Done:
			_, _ = r.Output.Write(event.Data) // a log takes everything
		case event.Err != nil:
			return event.Err
		default:
			return failureOf(event.Value, event.Value.Stdout)
		}
	}
}

// output runs a short command that must succeed.
func output(ctx context.Context, box api.Sandbox, command string, options api.RunOptions) (string, error) {
	options.MaxOutput = maxOutput
	result, err := box.Run(command, options).Within(ctx)
	if err == nil {
		err = failureOf(result, result.Stderr)
	}
	return string(result.Stdout), err
}

// failureOf is nil for a command that has succeeded.
func failureOf(result api.Result, said []byte) error {
	if result.ExitCode == 0 {
		return nil
	}
	text := fmt.Sprintf("exit status %d", result.ExitCode)
	if result.ExitCode < 0 {
		text = fmt.Sprintf("killed by signal %d", -result.ExitCode)
	}
	if limit := map[api.Limit]string{api.LimitMemory: "memory", api.LimitPIDs: "processes", api.LimitDisk: "disk"}[result.Exceeded]; limit != "" {
		text += ", at the sandbox's limit on " + limit
	} else if result.ExitCode == -int(syscall.SIGKILL) { // a background process is not told of its limit
		text += ", as it would be at the sandbox's limit on memory or disk"
	}
	return errors.New(strings.TrimSpace(text + "\n" + string(endOf(said))))
}

func endOf(said []byte) []byte { return said[max(len(said)-lastWords, 0):] }
