package native

import (
	"context"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/engine/backend"
	"deltabox/golib/engine/session"
	"deltabox/golib/engine/spare"
	"deltabox/golib/fault"
	"deltabox/golib/log"
	"deltabox/golib/proxy"
)

// restorer is one of a checkpoint's ways to start a session.
type restorer func(*checkpoint, context.Context, *sandbox) (*session.Session, error)

func (b *sandbox) Rollback(ctx context.Context, given backend.Checkpoint) error {
	return b.rollback(ctx, given, func(c *checkpoint, ctx context.Context, box *sandbox) (*session.Session, error) {
		claimed, err := c.mounts(ctx)
		if err == nil {
			err = checkRollback(claimed, box.mounts)
		}
		if err != nil {
			return nil, err
		}
		return c.restoreWithSpare(ctx, box)
	})
}

func (b *sandbox) RollbackFiles(ctx context.Context, given backend.Checkpoint) error {
	return b.rollback(ctx, given, (*checkpoint).restoreFiles)
}

func (b *sandbox) rollback(ctx context.Context, given backend.Checkpoint, restore restorer) error {
	c, err := own(given)
	if err != nil {
		return err
	}
	return b.withRoom(ctx, c, func(ctx context.Context) error {
		restored, err := surviving(b.backend, func(*driver.Drivers) (*session.Session, error) { return restore(c, ctx, b) })
		if err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			b.backend.retire(restored, err)
			return err
		}
		return b.switchTo(c, restored)
	})
}

func (b *sandbox) RollbackAtOnce(given backend.Checkpoint) (done bool, err error) {
	c, err := own(given)
	if err != nil {
		return true, err
	}
	if claimed := c.claimed.Load(); claimed == nil || checkRollback(*claimed, b.mounts) != nil {
		return false, nil
	}
	defer b.backend.Busy(true)()
	c.dropStaleSpare()
	restored := c.wakeSpare(b.backend.spares.TakeReady(c.Checkpoint), b.Sandbox)
	if restored == nil {
		return false, nil
	}
	return true, b.switchTo(c, restored)
}

func (b *sandbox) switchTo(c *checkpoint, restored *session.Session) error {
	b.mu.Lock()
	closed, old := b.closed, b.session
	if !closed {
		b.session = restored
	}
	b.mu.Unlock()
	if closed {
		b.backend.retire(restored, backend.ErrClosed)
		return backend.ErrClosed
	}
	b.backend.retire(old, backend.ErrRolledBack)
	b.backend.spares.Want(c.Checkpoint)
	return nil
}

func (n *Backend) CheckFork(flags api.ForkFlags) error {
	if flags&api.ForkIsolate != 0 {
		return fault.New(fault.HostUnsupported,
			`only what runs in a microVM can be forked into one: make the sandbox with isolation="microvm"`)
	}
	return nil
}

func (c *checkpoint) Fork(ctx context.Context, ids []string, flags api.ForkFlags) ([]backend.Sandbox, error) {
	return c.fork(ctx, ids, flags, func(id string) session.Sandbox {
		return session.Sandbox{ID: id, Limits: c.State().Limits(), Network: c.State().Network()}
	})
}

func (c *checkpoint) Open(
	ctx context.Context, id string, options api.SandboxOptions, network *proxy.Proxy, flags api.ForkFlags,
) (backend.Sandbox, error) {
	opened, err := c.fork(ctx, []string{id}, flags, func(id string) session.Sandbox {
		return session.Sandbox{ID: id, Limits: backend.LimitsOf(options), Network: network}
	})
	if err != nil {
		return nil, err
	}
	return opened[0], nil
}

// fork asks for what each sandbox has of its own only once the checkpoint has been read.
func (c *checkpoint) fork(ctx context.Context, ids []string, flags api.ForkFlags, own func(id string) session.Sandbox) ([]backend.Sandbox, error) {
	return surviving(c.backend, func(*driver.Drivers) ([]backend.Sandbox, error) {
		mounts, err := c.mountsForFork(ctx, flags)
		if err != nil {
			return nil, err
		}
		forkEach := func(first, others restorer) ([]backend.Sandbox, error) {
			return c.forkEach(ctx, ids, flags, own, mounts, first, others)
		}
		if flags&api.ForkFiles != 0 {
			return forkEach((*checkpoint).restoreFiles, (*checkpoint).restoreFiles)
		}
		_, warm := c.IsWarm()
		borrowed, err := c.Borrow(ctx) // so that it is read once, however small the budget
		if err != nil {
			return nil, err
		}
		defer borrowed.Return()
		if c.forFork {
			return forkEach((*checkpoint).restore, (*checkpoint).restore)
		}
		defer c.backend.spares.Want(c.Checkpoint)
		if !warm && len(ids) > 1 {
			c.backend.spares.Count(false)
			return forkEach((*checkpoint).restoreEagerly, (*checkpoint).restoreEagerly)
		}
		return forkEach((*checkpoint).restoreWithSpare, (*checkpoint).restore)
	})
}

func (c *checkpoint) forkEach(
	ctx context.Context, ids []string, flags api.ForkFlags, own func(id string) session.Sandbox, mounts driver.Mounts, first, others restorer,
) ([]backend.Sandbox, error) {
	return backend.ForkEach(ctx, ids, func(ctx context.Context, id string) (backend.Sandbox, error) {
		box := &sandbox{Sandbox: own(id), backend: c.backend, mounts: mounts}
		restore := others
		if id == ids[0] {
			restore = first
		}
		if err := box.begin(func() (*session.Session, error) { return restore(c, ctx, box) }); err != nil {
			return nil, err
		}
		if flags&api.ForkReseed != 0 {
			box.session.Reseed()
		}
		return box, nil
	})
}

// restoreFiles reads nothing of the processes, so it works where those could not go on.
func (c *checkpoint) restoreFiles(ctx context.Context, box *sandbox) (_ *session.Session, err error) {
	defer log.Step(ctx, "restore the files")(&err)
	files, err := c.Files(ctx)
	if err != nil {
		return nil, err
	}
	mounts, err := mountsForFiles(ctx, files.Mounts(), box.mounts)
	if err != nil {
		return nil, err
	}
	if files, err = c.backend.drivers().Files.WithMounts(files, mounts); err != nil {
		return nil, err
	}
	defer files.Release()
	booted, err := c.backend.boot(ctx, box.Sandbox, files, c.State().Config())
	if err == nil {
		booted.InheritNames(c.State())
	}
	return booted, err
}

func (c *checkpoint) restoreWithSpare(ctx context.Context, box *sandbox) (*session.Session, error) {
	c.dropStaleSpare()
	if restored := c.wakeSpare(c.backend.spares.Take(ctx, c.Checkpoint), box.Sandbox); restored != nil {
		return restored, nil
	}
	c.backend.spares.Count(false)
	return c.restore(ctx, box)
}

// wakeSpare gives nil if there is no spare, or if it cannot be woken: it may have been killed while it waited.
func (c *checkpoint) wakeSpare(waiting *spare.Restored, box session.Sandbox) *session.Session {
	if waiting == nil {
		return nil
	}
	step := log.Step(log.WithSandbox(context.Background(), box.ID), "wake a spare")
	woken, err := waiting.Wake(box)
	if step(&err); err != nil {
		return nil
	}
	c.backend.spares.Count(true)
	return woken
}

func (c *checkpoint) restore(ctx context.Context, box *sandbox) (*session.Session, error) {
	return c.build(ctx, box.Sandbox, box.Limits().Memory > 0)
}

func (c *checkpoint) restoreEagerly(ctx context.Context, box *sandbox) (*session.Session, error) {
	return c.build(ctx, box.Sandbox, true)
}

func (c *checkpoint) build(ctx context.Context, box session.Sandbox, eager bool) (_ *session.Session, err error) {
	defer log.Step(ctx, "restore")(&err)
	borrowed, err := c.Borrow(ctx)
	if err != nil {
		return nil, err
	}
	defer borrowed.Return()
	restored, err := c.backend.spares.Build(ctx, borrowed.Contents, eager)
	if err != nil {
		return nil, err
	}
	return restored.Wake(box)
}
