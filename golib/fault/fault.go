// Package fault gives errors the stable codes that cross the helper's socket and the C ABI.
package fault

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"syscall"

	"deltabox/golib/log"
)

// Code classifies an error. The numbers are part of the C ABI: add to the end, never renumber.
type Code int

// The codes.
const (
	Internal           Code = 1  // a fault of DeltaBox itself
	InvalidArgument    Code = 2  // the caller's mistake
	UnsupportedState   Code = 3  // the workload holds something that cannot be reproduced
	HostUnsupported    Code = 4  // this machine lacks something
	SandboxClosed      Code = 5  // the sandbox has ended
	RolledBack         Code = 6  // a rollback ended the call
	CheckpointNotFound Code = 7  // unknown or released
	CorruptCheckpoint  Code = 8  // stored state is damaged
	LimitExceeded      Code = 9  // out of a budget, or of disk, memory or tasks
	Conflict           Code = 10 // the target changed meanwhile
	StaleHandle        Code = 11 // a C handle that was freed or never existed
	Cancelled          Code = 12 // the caller gave the call up
	OS                 Code = 13 // a file call failed; Errno says how
	InterpreterBusy    Code = 14 // code that was interrupted has not stopped
	TooLarge           Code = 15 // a result would pass a stated limit, whatever the host has free
	BuildFailed        Code = 16 // a Dockerfile's command has failed

	Last = BuildFailed
)

// Error is a coded error. It holds only plain data, so that it survives the helper's socket.
type Error struct {
	Code    Code
	Message string
	Errno   syscall.Errno // zero when no system call is to blame
}

func (e *Error) Error() string { return e.Message }

// Unwrap lets errors.Is find the errno.
func (e *Error) Unwrap() error {
	if e.Errno == 0 {
		return nil
	}
	return e.Errno
}

// New makes an error with a code. An errno wrapped with %w is kept.
func New(code Code, format string, args ...any) error {
	cause := fmt.Errorf(format, args...)
	coded := &Error{Code: code, Message: cause.Error()}
	errors.As(cause, &coded.Errno)
	return coded
}

// From flattens any non-nil error, keeping its whole message and the first code in its chain.
func From(err error) *Error {
	flat := &Error{Code: Internal, Message: err.Error()}
	errors.As(err, &flat.Errno)
	var coded *Error
	switch {
	case errors.As(err, &coded):
		flat.Code = coded.Code
	case errors.Is(err, context.Canceled):
		flat.Code = Cancelled
	case isExhaustion(flat.Errno):
		flat.Code = LimitExceeded
	}
	return flat
}

// Is reports whether err has the code.
func Is(err error, code Code) bool { return err != nil && From(err).Code == code }

func isExhaustion(errno syscall.Errno) bool {
	switch errno {
	case syscall.ENOSPC, syscall.EDQUOT, syscall.ENOMEM, syscall.EMFILE, syscall.ENFILE:
		return true
	default:
		return false
	}
}

// Recover, when deferred, logs a panic and turns it into an Internal error. A panic would end the host program.
func Recover(err *error) {
	if value := recover(); value != nil {
		*err = Panicked(value)
	}
}

// Panicked logs what recover gave, and makes an error of it.
func Panicked(value any) error {
	stack := debug.Stack()
	log.Logger.Error("panic", "value", fmt.Sprint(value), "stack", string(stack))
	return New(Internal, "panic: %v\n%s", value, stack)
}

// Go runs work in a goroutine that cannot take the process down. A panic is logged, and goes to failed too
// unless that is nil.
func Go(work func(), failed func(error)) {
	go func() {
		var err error
		defer func() {
			if err != nil && failed != nil {
				failed(err)
			}
		}()
		defer Recover(&err)
		work()
	}()
}
