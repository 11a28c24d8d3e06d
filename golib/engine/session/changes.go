package session

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
)

// OpenChanges kills every process, and then gives what driver.Layered does.
func (s *Session) OpenChanges(ctx context.Context) (upper, root *os.File, err error) {
	layered, is := s.view.(driver.Layered)
	if !is {
		return nil, nil, fault.New(fault.HostUnsupported, "this store's files cannot be made into an image")
	}
	err = s.useDrivers(ctx, 1, func(ctx context.Context) (err error) {
		if err = s.killAll(ctx); err == nil {
			upper, root, err = layered.OpenChanges(ctx)
		}
		return err
	})
	return upper, root, err
}

// killAll returns once init has reaped them all: a zombie's other threads may still be writing.
func (s *Session) killAll(ctx context.Context) error {
	for ; ; time.Sleep(time.Millisecond) {
		if err := s.generation.Signal(ctx, -1, syscall.SIGKILL); err != nil && !errors.Is(err, syscall.ESRCH) {
			return err
		}
		left, err := s.generation.List(ctx)
		if err = errors.Join(err, ctx.Err()); err != nil || len(left) == 0 {
			return err
		}
	}
}
