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
	"deltabox/golib/engine/backend"
	"deltabox/golib/fault"
	"deltabox/golib/microvm/protocol"
	"deltabox/golib/microvm/transfer"
)

// A checkpoint moves between machines, and to the host's disk, as an archive. All of this needs a hold on it.

func (c *checkpoint) noteCopy(m *machine) {
	c.backend.mu.Lock()
	defer c.backend.mu.Unlock()
	c.copies[m] = struct{}{}
}

// bring makes sure that the machine has a checkpoint, and gives its id. That of nil is empty.
func (m *machine) bring(ctx context.Context, given backend.Checkpoint) (string, error) {
	switch c := given.(type) {
	case nil:
		return "", nil
	case *checkpoint:
		return c.ID(), c.bringTo(ctx, m)
	default:
		return "", fault.New(fault.HostUnsupported, "checkpoint %s was taken outside a microVM, and cannot be used inside one: fork it instead", c.ID())
	}
}

func (c *checkpoint) bringTo(ctx context.Context, m *machine) error {
	switch {
	case slices.Contains(c.machines(), m):
		return nil
	case m.life.Err() != nil:
		return context.Cause(m.life)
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

func (c *checkpoint) place() (home *machine, archive string) {
	c.backend.mu.Lock()
	defer c.backend.mu.Unlock()
	return c.home, c.archive
}

// findHome boots one if it has none that lives.
func (c *checkpoint) findHome(ctx context.Context) (*machine, error) {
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
	m, err := c.backend.bootWith(ctx, path, nil)
	if err != nil {
		return nil, err
	}
	c.backend.mu.Lock()
	defer c.backend.mu.Unlock()
	c.home = m
	return m, nil
}

// bootWith gives a new machine, with one user and no network, that has loaded an archive. progress may be nil.
func (v *Backend) bootWith(ctx context.Context, path string, progress call.Progress) (*machine, error) {
	a, err := openArchive(path)
	if err != nil {
		return nil, err
	}
	a.Close()
	spec, err := v.describe(a.Shape)
	if err != nil {
		return nil, err
	}
	m, err := v.start(ctx, spec, nil, origin{})
	if err != nil {
		return nil, err
	}
	if err := m.load(ctx, path, progress); err != nil {
		m.leave()
		return nil, err
	}
	return m, nil
}

func (m *machine) load(ctx context.Context, path string, progress call.Progress) error {
	a, err := openArchive(path)
	if err != nil {
		return err
	}
	defer a.Close()
	x := begin(m, protocol.Load, a.ID, protocol.Paths{Host: path})
	x.progress, x.send = progress, func(to io.Writer) error { return transfer.SendBytes(to, a) }
	return x.run(ctx)
}

// stored gives the path of its archive, which is made at the first need. The caller has moving.
func (c *checkpoint) stored(ctx context.Context, progress call.Progress) (string, error) {
	home, path := c.place()
	if path != "" {
		return path, nil
	}
	dir, err := c.backend.makeDir("archive-")
	if err != nil {
		return "", err
	}
	path = filepath.Join(dir, c.ID())
	// A link of its own outlasts another program's removal of the record.
	if err = os.Link(c.backend.recordPath(c.ID()), path); errors.Is(err, fs.ErrNotExist) && home == nil {
		err = fault.New(fault.CheckpointNotFound, "checkpoint %s has been removed by another program", c.ID())
	} else if err != nil && home != nil {
		err = c.fetch(ctx, home, path, progress)
	}
	if err != nil {
		_ = os.RemoveAll(dir)
		return "", err
	}
	c.backend.mu.Lock()
	defer c.backend.mu.Unlock()
	c.archive = path
	return path, nil
}

func (c *checkpoint) fetch(ctx context.Context, from *machine, path string, progress call.Progress) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := newRecord(c.Metadata(), c.shape, c.limits).write(file); err != nil {
		return err
	}
	x := begin(from, protocol.Save, c.ID(), protocol.Paths{Host: path})
	x.progress, x.receive = progress, func(stream io.Reader) error { return transfer.ReceiveBytes(stream, file, from.capacity()) }
	return x.run(ctx)
}
