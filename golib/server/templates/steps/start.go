package steps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/fault"
	"deltabox/golib/server/running"
)

const (
	readyPatience = 10 * time.Minute
	// defaultReady is E2B's, for a start command that comes alone.
	defaultReady             = "sleep 20"
	firstPause, longestPause = 20 * time.Millisecond, time.Second
)

// Start is what runs in every sandbox of a template. Its `json` names are a stored format.
type Start struct {
	Command  string           `json:"command,omitempty"`
	Ready    string           `json:"ready,omitempty"`
	Defaults running.Defaults `json:"defaults"`
}

// EndProcesses ends those that the steps have left.
func (r *Runner) EndProcesses(ctx context.Context) error {
	if err := asRoot(ctx, r.Box, "kill -9 -1; true"); err != nil { // a checkpoint could refuse one of them
		return err
	}
	files, err := r.Box.Checkpoint("").Within(ctx)
	if err != nil {
		return err
	}
	defer files.Discard()
	_, err = r.Box.RollbackFiles(files.Checkpoint).Within(ctx)
	return err
}

// Launch leaves the start command running, and returns once the ready command has succeeded.
func (r *Runner) Launch(ctx context.Context, start Start) error {
	if start.Command == "" {
		return r.awaitReady(ctx, start)
	}
	options, err := r.logIn(ctx, start.Defaults, start.Command)
	if err != nil {
		return err
	}
	started, err := r.Box.Start("", options).Within(ctx)
	if err != nil {
		return err
	}
	defer started.Process.Free()
	both, waiting := errgroup.WithContext(ctx)
	following, ready := context.WithCancel(waiting)
	defer ready()
	both.Go(func() (err error) {
		defer fault.Recover(&err)
		if err = r.awaitReady(waiting, start); err == nil {
			ready()
		}
		return err
	})
	both.Go(func() (err error) {
		defer fault.Recover(&err)
		if err = r.follow(following, started.Process); err != nil {
			err = fmt.Errorf("the start command '%.500s' failed: %w", start.Command, err)
		}
		return err
	})
	return both.Wait()
}

// follow logs a process's output until it ends, or ctx does.
func (r *Runner) follow(ctx context.Context, process api.Process) error {
	var said []byte
	for {
		isLast := ctx.Err() != nil
		reading := ctx
		timeout := call.Forever
		if isLast {
			reading, timeout = context.WithoutCancel(ctx), 0
		}
		result, err := process.Read(timeout).Within(reading)
		_, _ = r.Output.Write(result.Stdout) // a log takes everything
		switch said = endOf(append(said, result.Stdout...)); {
		case err != nil && reading.Err() == nil:
			return err
		case err == nil && (isLast || !result.Running):
			return failureOf(result, said)
		}
	}
}

func (r *Runner) awaitReady(ctx context.Context, start Start) error {
	command := cmp.Or(start.Ready, defaultReady)
	check, err := r.checkOf(ctx, start.Defaults, command)
	if err != nil {
		return err
	}
	patient, cancel := context.WithTimeout(ctx, readyPatience)
	defer cancel()
	last := errors.New("it did not end")
	for pause := firstPause; patient.Err() == nil; pause = min(2*pause, longestPause) {
		err := check(patient)
		if err == nil || fault.Is(err, fault.SandboxClosed) {
			return err
		} else if patient.Err() == nil && err.Error() != last.Error() {
			last = err
			fmt.Fprintf(r.Output, "Not ready yet: %v\n", err)
		}
		select {
		case <-patient.Done():
		case <-time.After(pause):
		}
	}
	return cmp.Or(ctx.Err(), fmt.Errorf("the ready command '%.500s' did not succeed in %v: %w", command, readyPatience, last))
}
