// Package program runs the engine's programs that answer in lines of JSON: deltabox-image and deltabox-vm.
package program

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"deltabox/golib/fault"
	"deltabox/golib/log"
)

// line has one of its fields.
type line struct {
	Progress *[2]int64       `json:"progress"`
	Output   []byte          `json:"output"`
	Note     []byte          `json:"note"`
	Result   json.RawMessage `json:"result"`
	Error    *failure        `json:"error"`
}

type failure struct {
	Code    fault.Code    `json:"code"`
	Message string        `json:"message"`
	Errno   syscall.Errno `json:"errno"`
}

// Talk is what passes before a program's result. Its functions may be nil, and are called on the caller's goroutine.
type Talk struct {
	Input    []byte
	Progress func(done, total int64)
	// Output takes the program's own notes, and what the commands that it runs have written.
	Output func(isNote bool, data []byte)
}

// Ask is Converse with progress alone.
func Ask[T any](ctx context.Context, path, store string, progress func(done, total int64), command ...string) (T, error) {
	return Converse[T](ctx, path, store, Talk{Progress: progress}, command...)
}

// Converse runs the program at path on a store, and gives its result once it has ended. The outcome is read from the
// output: a host that ignores SIGCHLD gets no exit status.
func Converse[T any](ctx context.Context, path, store string, talk Talk, command ...string) (result T, err error) {
	name := filepath.Base(path)
	defer log.Step(ctx, name)(&err)
	if err := ctx.Err(); err != nil {
		return result, err
	}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return result, fault.New(fault.HostUnsupported, "%s is missing. Install DeltaBox again, or run `make build` in a checkout.", path)
	}
	running, err := start(append([]string{path, strconv.Itoa(os.Getpid()), store}, command...), talk.Input)
	if err != nil {
		return result, fault.New(fault.OS, "start %s: %w", name, err)
	}
	defer running.stop()
	defer context.AfterFunc(ctx, func() { running.output.Close() })()
	last, err := lastLine(running.output, talk)
	if err == nil {
		select {
		case <-running.ended:
		case <-ctx.Done():
		}
	}
	switch {
	case ctx.Err() != nil:
		return result, ctx.Err()
	case err != nil:
	case last.Result != nil:
		err = json.Unmarshal(last.Result, &result)
	case last.Error != nil:
		return result, last.Error.coded()
	default:
		return result, fault.New(fault.Internal, "%s ended without an answer (status %d)", name, running.status)
	}
	if err != nil {
		return result, fault.New(fault.Internal, "read the answer of %s: %w", name, err)
	}
	return result, nil
}

// lastLine is empty if the output ends first.
func lastLine(output io.Reader, talk Talk) (line, error) {
	for lines := json.NewDecoder(output); ; {
		var next line
		switch err := lines.Decode(&next); {
		case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
			return line{}, nil
		case err != nil || next.Progress == nil && next.Output == nil && next.Note == nil:
			return next, err
		case next.Progress != nil && talk.Progress != nil:
			talk.Progress(next.Progress[0], next.Progress[1])
		case next.Progress == nil && talk.Output != nil:
			talk.Output(next.Note != nil, append(next.Output, next.Note...))
		}
	}
}

// coded keeps only the codes that are true of the caller too. If another stops the program, no call was cancelled.
func (f *failure) coded() error {
	err := &fault.Error{Code: f.Code, Message: f.Message, Errno: f.Errno}
	switch f.Code {
	case fault.InvalidArgument, fault.HostUnsupported, fault.CorruptCheckpoint, fault.LimitExceeded, fault.Conflict, fault.OS, fault.BuildFailed:
	default:
		err.Code = fault.Internal
	}
	return err
}
