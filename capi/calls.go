package main

// #include "internal.h"
import "C"

import (
	"context"
	"log/slog"
	"runtime/debug"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/fault"
	"deltabox/golib/log"
)

// pending is a call, whatever it gives.
type pending interface {
	// poll delivers its next event, if one comes in time.
	poll(timeout time.Duration, out **C.db_result) (ended bool, err error)
	Descriptor() (int, error)
	Progress() (done, total int64)
	Cancel()
	Abandon()
}

// typed is a call, and the way in which its result is written in C.
type typed[T any] struct {
	*call.Call[T]
	write func(*builder, T)
}

func (c *typed[T]) poll(timeout time.Duration, out **C.db_result) (ended bool, err error) {
	switch event, happened := c.Poll(timeout); {
	case !happened:
		return false, nil
	case !event.Done:
		_, err = deliver(out, (*builder).writePiece, event.Piece)
		return err != nil, err // an error is the end of a call
	case event.Err != nil:
		return true, event.Err
	default:
		size, err := deliver(out, c.write, event.Value)
		if size > largeResult {
			debug.FreeOSMemory()
		}
		return true, err
	}
}

// start gives a handle to the call that begin makes. A bad argument or a panic becomes the call's error.
func start[T any](write func(*builder, T), begin func(*arguments) *call.Call[T]) C.db_call_t {
	var a arguments
	started := func() *call.Call[T] {
		defer fault.Recover(&a.err)
		return begin(&a)
	}()
	if a.err != nil {
		started = call.Failed[T](a.err)
	}
	if a.step != nil {
		started.LogAs(a.step)
	}
	return C.db_call_t(callHandles.Put(&typed[T]{started, write}))
}

// beginStep makes the call a step in the log.
func (a *arguments) beginStep(name string, subject any) {
	if log.Level() > slog.LevelDebug {
		return
	}
	switch ctx := context.Background(); subject := subject.(type) {
	case api.Sandbox:
		a.step = log.Step(log.WithSandbox(ctx, subject.ID()), name)
	case api.Process:
		a.step = log.Step(log.WithSandbox(ctx, subject.SandboxID()), name)
	case api.Checkpoint:
		a.step = log.Step(ctx, name, slog.String("checkpoint", subject.ID()))
	default:
		a.step = log.Step(ctx, name)
	}
}

//export dbgoCallPoll
func dbgoCallPoll(id C.db_call_t, timeout C.int64_t, result **C.db_result) *C.db_error {
	return guard(func() error {
		if result == nil {
			return errNoResult
		}
		c, err := callHandles.Get(uint64(id))
		if err != nil {
			return err
		}
		ended, err := c.poll(duration(timeout), result)
		if ended {
			_ = callHandles.Remove(uint64(id), pending.Abandon)
		}
		return err
	})
}

//export dbgoCallFd
func dbgoCallFd(id C.db_call_t, fd *C.int) *C.db_error {
	return guard(func() error {
		if fd == nil {
			return errNoResult
		}
		c, err := callHandles.Get(uint64(id))
		if err != nil {
			return err
		}
		descriptor, err := c.Descriptor()
		*fd = C.int(descriptor)
		return err
	})
}

//export dbgoCallProgress
func dbgoCallProgress(id C.db_call_t, done, total *C.int64_t) *C.db_error {
	return guard(func() error {
		if done == nil || total == nil {
			return errNoResult
		}
		c, err := callHandles.Get(uint64(id))
		if err != nil {
			return err
		}
		moved, all := c.Progress()
		*done, *total = C.int64_t(moved), C.int64_t(all)
		return nil
	})
}

//export dbgoCallCancel
func dbgoCallCancel(id C.db_call_t) *C.db_error {
	return guard(func() error {
		c, err := callHandles.Get(uint64(id))
		if err == nil {
			c.Cancel()
		}
		return err
	})
}

//export dbgoCallFree
func dbgoCallFree(id C.db_call_t) {
	C.db_error_free(guard(func() error { return callHandles.Remove(uint64(id), pending.Abandon) }))
}
