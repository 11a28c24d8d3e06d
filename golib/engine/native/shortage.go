package native

import (
	"context"
	"errors"
	"syscall"
	"time"

	"deltabox/golib/driver"
	"deltabox/golib/engine/session"
	"deltabox/golib/fault"
	"deltabox/golib/log"
	"deltabox/golib/sys/fsops"
)

// A rollback builds the new generation before it ends the old one. This file is for an old one that has left no room for that.

const (
	// teardownPatience bounds the wait for background work, which other sandboxes may keep adding to.
	teardownPatience = 10 * time.Second
	// manyTasks is more than a restore needs besides its processes.
	manyTasks = 8
)

var errMadeRoom = fault.New(fault.RolledBack,
	"a rollback ended the sandbox's processes, to make room for the checkpoint's; if it has failed, roll back again or close the sandbox")

// quotas has those that a restore can fail for, by the error that the kernel then gives.
var quotas = map[syscall.Errno][]driver.Resource{
	syscall.ETOOMANYREFS: {driver.DescriptorsInFlight},
	syscall.EMFILE:       {driver.InotifyInstances},
	syscall.ENOSPC:       {driver.InotifyWatches, driver.PipePages},
}

// isFull allows for overlayfs, which mounts read-only where it has no room for its work directory.
func isFull(err error) bool { return fsops.IsFull(err) || errors.Is(err, syscall.EROFS) }

func isShortage(err error) bool {
	if err == nil {
		return false
	}
	_, isQuota := quotas[fault.From(err).Errno]
	return isQuota || isFull(err) || errors.Is(err, syscall.EAGAIN)
}

// withRoom runs a rollback to c, and runs it again with more room if it lacked some.
func (b *sandbox) withRoom(ctx context.Context, c *checkpoint, rollback func(context.Context) error) (err error) {
	if err = rollback(ctx); !isShortage(err) {
		return err
	}
	defer log.Step(ctx, "make room for a rollback")(&err)
	n := b.backend
	n.spares.Clear()
	n.awaitTeardown(ctx)
	defer n.drivers().Room.UseReserve(ctx)()
	if err = rollback(ctx); !isShortage(err) {
		return err
	}
	n.awaitTeardown(ctx)
	old := b.current()
	if inTheWay := n.isInTheWay(ctx, old, c, err); ctx.Err() != nil {
		return ctx.Err()
	} else if !inTheWay {
		return fault.New(fault.From(err).Code, "%w; the sandbox is as it was: make room and try again, or close it and fork the checkpoint", err)
	}
	ctx = context.WithoutCancel(ctx) // there is no way back
	old.End(errMadeRoom)
	n.tearDown(ctx, old)
	if err = rollback(ctx); err != nil {
		return fault.New(fault.From(err).Code, "%w; the sandbox's processes had been ended to make room: roll back again, or close it", err)
	}
	return nil
}

// isInTheWay reports that a session itself holds what the restore of c has failed for.
func (n *Backend) isInTheWay(ctx context.Context, old *session.Session, c *checkpoint, failure error) bool {
	errno := fault.From(failure).Errno
	if errno == syscall.EAGAIN {
		cost, _ := c.IsWarm()
		return old.Holding(ctx, driver.Tasks).Held >= int64(cost.Tasks+manyTasks)
	}
	for _, resource := range quotas[errno] {
		if holding := old.Holding(ctx, resource); holding.Quota > 0 && holding.Held > holding.Quota/2 {
			return true
		}
	}
	if !isFull(failure) {
		return false
	}
	room := n.drivers().Room
	need, err := c.Need(ctx, room)
	return err == nil && room.Blocks(ctx, old.View(), need, old.Holding(ctx, driver.DeletedBytes).Held, errno == syscall.EDQUOT)
}

// isNeededNow reports that the next call may fail for lack of what an ended session still holds.
func (n *Backend) isNeededNow(old *session.Session) bool {
	return n.drivers().Room.IsShort() ||
		n.tasks.OnMachine() > workloadTasks()/2 && old.Holding(context.Background(), driver.Tasks).Held > workloadTasks()/8
}

// tearDown returns once the host has back all that an ended session held.
func (n *Backend) tearDown(ctx context.Context, old *session.Session) {
	old.Destroy()
	n.awaitTeardown(ctx)
}

func (n *Backend) awaitTeardown(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, teardownPatience)
	defer cancel()
	fault.Go(func() {
		defer cancel()
		if n.scheduler.Finish(ctx) == nil {
			_ = n.drivers().Settle(ctx) // if the helper has gone, the next call says so
		}
	}, nil)
	<-ctx.Done()
}
