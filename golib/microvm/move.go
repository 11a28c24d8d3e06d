package microvm

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"deltabox/golib/api/call"
	"deltabox/golib/fault"
	"deltabox/golib/microvm/parcel"
	"deltabox/golib/microvm/protocol"
)

// A checkpoint moves between machines, and to the host's disk, as an archive. All of this needs a hold on it.

func (c *Checkpoint) noteCopy(m *machine) {
	c.fleet.mu.Lock()
	defer c.fleet.mu.Unlock()
	c.copies[m] = struct{}{}
}

// bringTo makes sure that a machine has the checkpoint.
func (c *Checkpoint) bringTo(ctx context.Context, m *machine) error {
	switch {
	case slices.Contains(c.machines(), m):
		return nil
	case m.life.Err() != nil:
		return context.Cause(m.life)
	case c.fleet != m.fleet:
		return fault.New(fault.CheckpointNotFound, "checkpoint %s is in another store", c.ID())
	case c.shape.Base != m.spec.Base:
		return fault.New(fault.HostUnsupported, "checkpoint %s needs another base than this microVM has: fork it instead", c.ID())
	}
	if err := c.moving.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.moving.Release(1)
	if slices.Contains(c.machines(), m) {
		return nil
	}
	path, err := c.stored(ctx, nil)
	if err == nil {
		err = m.load(ctx, path, nil)
	}
	if err == nil {
		c.noteCopy(m)
	}
	return err
}

// atHome runs work on the checkpoint's home, and boots one if it has none that lives.
func (c *Checkpoint) atHome(work func(context.Context, *machine) (any, error)) *call.Call {
	return c.holding(func(ctx context.Context, _ *call.Call) (any, error) {
		m, err := c.findHome(ctx)
		if err != nil {
			return nil, err
		}
		return work(ctx, m)
	})
}

func (c *Checkpoint) place() (home *machine, archive string) {
	c.fleet.mu.Lock()
	defer c.fleet.mu.Unlock()
	return c.home, c.archive
}

func (c *Checkpoint) findHome(ctx context.Context) (*machine, error) {
	if home, _ := c.place(); home != nil && home.life.Err() == nil {
		return home, nil
	}
	if err := c.moving.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.moving.Release(1)
	old, _ := c.place()
	if old != nil && old.life.Err() == nil {
		return old, nil
	}
	path, err := c.stored(ctx, nil)
	if err != nil {
		return nil, err
	}
	m, err := c.fleet.bootWith(ctx, path, nil)
	if err != nil {
		return nil, err
	}
	c.fleet.mu.Lock()
	defer c.fleet.mu.Unlock()
	c.home = m
	return m, nil
}

// bootWith gives a new machine, with one user and no network, that has loaded an archive. progress may be nil.
func (f *Fleet) bootWith(ctx context.Context, path string, progress *call.Call) (*machine, error) {
	a, err := openArchive(path)
	if err != nil {
		return nil, err
	}
	a.Close()
	spec, err := f.describe(a.Shape)
	if err != nil {
		return nil, err
	}
	m, err := f.start(ctx, spec, nil, origin{})
	if err != nil {
		return nil, err
	}
	if err := m.load(ctx, path, progress); err != nil {
		m.leave()
		return nil, err
	}
	return m, nil
}

func (m *machine) load(ctx context.Context, path string, progress *call.Call) error {
	a, err := openArchive(path)
	if err != nil {
		return err
	}
	defer a.Close()
	x := m.begin(protocol.Request{Op: protocol.Load, Checkpoint: a.ID, HostPath: path})
	x.call, x.send = progress, func(to io.Writer) error { return parcel.SendBytes(to, a) }
	_, err = x.finish(ctx)
	return err
}

// stored gives the path of its archive, which is made at the first need. The caller has moving.
func (c *Checkpoint) stored(ctx context.Context, progress *call.Call) (string, error) {
	home, path := c.place()
	if path != "" {
		return path, nil
	}
	dir, err := c.fleet.makeDir("archive-")
	if err != nil {
		return "", err
	}
	path = filepath.Join(dir, c.ID())
	// A link of its own outlasts another program's removal of the record.
	if err = os.Link(c.fleet.recordPath(c.ID()), path); errors.Is(err, fs.ErrNotExist) && home == nil {
		err = fault.New(fault.CheckpointNotFound, "checkpoint %s has been removed by another program", c.ID())
	} else if err != nil && home != nil {
		err = c.fetch(ctx, home, path, progress)
	}
	if err != nil {
		_ = os.RemoveAll(dir)
		return "", err
	}
	c.fleet.mu.Lock()
	defer c.fleet.mu.Unlock()
	c.archive = path
	return path, nil
}

func (c *Checkpoint) fetch(ctx context.Context, from *machine, path string, progress *call.Call) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := newRecord(c.node.Label(), c.shape, c.limits).write(file); err != nil {
		return err
	}
	x := from.begin(protocol.Request{Op: protocol.Save, Checkpoint: c.ID(), HostPath: path})
	x.call, x.receive = progress, func(stream io.Reader) error { return parcel.ReceiveBytes(stream, file, from.capacity()) }
	_, err = x.finish(ctx)
	return err
}
