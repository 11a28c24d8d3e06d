package microvm

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine/backend"
	"deltabox/golib/fault"
	"deltabox/golib/sys/fsync"
)

// recordsName is the store's directory of persisted checkpoints: an archive each, named by its id.
const recordsName = "deltabox-microvm"

func (v *Backend) recordPath(id string) string { return filepath.Join(v.store, recordsName, id) }

func (c *checkpoint) withArchive(ctx context.Context, progress call.Progress, work func(path string) error) error {
	if err := c.moving.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.moving.Release(1)
	path, err := c.stored(ctx, progress)
	if err != nil {
		return err
	}
	return work(path)
}

// Persist ends once the checkpoint is safe on the host's disk.
func (c *checkpoint) Persist(ctx context.Context, progress call.Progress) error {
	return c.withArchive(ctx, progress, func(path string) error {
		record := c.backend.recordPath(c.ID())
		if err := errors.Join(os.MkdirAll(filepath.Dir(record), 0o700), fsync.Path(path)); err != nil {
			return err
		}
		if err := os.Link(path, record); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		return errors.Join(fsync.Path(filepath.Dir(record)), fsync.Path(c.backend.store))
	})
}

func (c *checkpoint) Save(ctx context.Context, hostPath string, progress call.Progress) error {
	return c.withArchive(ctx, progress, func(path string) error {
		if err := copyWhole(path, hostPath); err != nil {
			return fault.New(fault.OS, "save to %s: %w", hostPath, err)
		}
		return nil
	})
}

func copyWhole(source, target string) error {
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer from.Close()
	staged, err := os.CreateTemp(filepath.Dir(target), ".deltabox-")
	if err != nil {
		return err
	}
	defer os.Remove(staged.Name())
	_, err = io.Copy(staged, from)
	if err = errors.Join(err, staged.Sync(), staged.Close()); err != nil {
		return err
	}
	return syscall.Rename(staged.Name(), target) // os.Rename gives EEXIST for a directory
}

func (v *Backend) Remove(id string) error {
	path := v.recordPath(id)
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return fsync.Path(filepath.Dir(path))
}

// Load boots a machine for the archive.
func (v *Backend) Load(
	ctx context.Context, hostPath string, progress call.Progress, admit func(driver.Metadata) backend.History,
) (backend.Checkpoint, error) {
	a, err := openArchive(hostPath)
	if err != nil {
		return nil, err
	}
	a.Close()
	history := admit(a.metadata())
	if history == nil {
		return nil, nil
	}
	m, err := v.bootWith(ctx, hostPath, progress)
	if err != nil {
		return nil, err
	}
	defer m.leave()
	return v.newCheckpoint(history, a.Shape, a.Limits.limits(), m), nil
}

// openRecord gives one that is closed again.
func (v *Backend) openRecord(id string) (*archive, error) {
	missing := fault.New(fault.CheckpointNotFound, "no checkpoint has the id %q", id)
	if !driver.IsCheckpointID(id) {
		return nil, missing
	}
	a, err := openArchive(v.recordPath(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, missing
	} else if err != nil {
		return nil, err
	}
	if a.Close(); a.ID != id {
		return nil, fault.New(fault.CorruptCheckpoint, "%s is damaged: it is the record of another checkpoint", v.recordPath(id))
	}
	return a, nil
}

// records gives each id with what openRecord does.
func (v *Backend) records(visit func(id string, a *archive, err error)) {
	entries, _ := os.ReadDir(v.recordPath(""))
	for _, entry := range entries {
		a, err := v.openRecord(entry.Name())
		visit(entry.Name(), a, err)
	}
}

func (v *Backend) Metadata(id string) (driver.Metadata, error) {
	a, err := v.openRecord(id)
	if err != nil {
		return driver.Metadata{}, err
	}
	return a.metadata(), nil
}

func (v *Backend) List() (all []driver.Metadata, _ error) {
	v.records(func(_ string, a *archive, err error) {
		if err == nil {
			all = append(all, a.metadata())
		}
	})
	return all, nil
}

func (v *Backend) Persisted(history backend.History) (backend.Checkpoint, error) {
	a, err := v.openRecord(history.ID())
	if err != nil {
		return nil, err
	}
	return v.newCheckpoint(history, a.Shape, a.Limits.limits(), nil), nil
}

// Usage has only the persisted checkpoints, which share nothing.
func (v *Backend) Usage([]backend.Checkpoint) (driver.Usage, error) {
	usage := driver.Usage{Checkpoints: map[string]driver.Size{}, Damaged: map[string]string{}}
	v.records(func(id string, a *archive, err error) {
		switch {
		case err == nil:
			usage.Total += a.size
			usage.Checkpoints[id] = driver.Size{Bytes: a.size, Own: a.size}
		case fault.Is(err, fault.CorruptCheckpoint):
			usage.Damaged[id] = err.Error()
		}
	})
	return usage, nil
}

func (v *Backend) Named(name string) ([]driver.Metadata, error) {
	all, err := v.List()
	return slices.DeleteFunc(all, func(other driver.Metadata) bool { return other.Name != name }), err
}
