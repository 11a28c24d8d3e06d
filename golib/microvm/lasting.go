package microvm

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine"
	"deltabox/golib/engine/history"
	"deltabox/golib/fault"
)

// recordsName is the store's directory of persisted checkpoints: an archive each, named by its id.
const recordsName = "deltabox-microvm"

func (f *Fleet) recordPath(id string) string { return filepath.Join(f.store, recordsName, id) }

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

func (c *Checkpoint) withArchive(work func(path string) error) *call.Call {
	return c.holding(func(ctx context.Context, progress *call.Call) (any, error) {
		if err := c.moving.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer c.moving.Release(1)
		path, err := c.stored(ctx, progress)
		if err != nil {
			return nil, err
		}
		return nil, work(path)
	})
}

// Persist ends once the checkpoint is safe on the host's disk.
func (c *Checkpoint) Persist() *call.Call {
	return c.withArchive(func(path string) error {
		target := c.fleet.recordPath(c.ID())
		if err := errors.Join(os.MkdirAll(filepath.Dir(target), 0o700), syncPath(path)); err != nil {
			return err
		}
		if err := os.Link(path, target); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		if err := errors.Join(syncPath(filepath.Dir(target)), syncPath(c.fleet.store)); err != nil {
			return err
		}
		c.node.SetPersisted(true)
		return nil
	})
}

// Save writes the checkpoint to one file. After a failure, a file of that name is as it was.
func (c *Checkpoint) Save(target string) *call.Call {
	target, err := engine.HostPath(target)
	if err != nil {
		return failed(err)
	}
	return c.withArchive(func(path string) error {
		if err := copyWhole(path, target); err != nil {
			return fault.New(fault.OS, "save to %s: %w", target, err)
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

// Remove is Release, but takes a persisted checkpoint off the disk.
func (c *Checkpoint) Remove() *call.Call {
	return async(func(context.Context, *call.Call) (any, error) {
		if released, persisted := c.node.Status(); persisted && !released {
			if err := c.fleet.removeRecord(c.ID()); err != nil {
				return nil, err
			}
			c.node.SetPersisted(false)
		}
		c.Release()
		return nil, nil
	})
}

func (f *Fleet) removeRecord(id string) error {
	path := f.recordPath(id)
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return syncPath(filepath.Dir(path))
}

// Load boots a machine for an archive, and gives its *Checkpoint, or the one with its id if the store has that already.
func (f *Fleet) Load(path string) *call.Call {
	return async(func(ctx context.Context, progress *call.Call) (any, error) {
		a, err := openArchive(path)
		if err != nil {
			return nil, err
		}
		a.Close()
		if known, _ := f.Get(a.ID); known != nil {
			return known, nil
		}
		m, err := f.bootWith(ctx, path, progress)
		if err != nil {
			return nil, err
		}
		defer m.leave()
		loaded, _ := f.add(a.record, history.Program, nil, m)
		return loaded, nil
	})
}

// Get gives this program's or a persisted checkpoint by its id, or nil.
func (f *Fleet) Get(id string) (*Checkpoint, error) {
	if known := f.at(f.tree.Get(id)); known != nil || !isID(id) {
		return known, nil
	}
	a, err := f.openRecord(id)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	found, _ := f.add(a.record, history.Elsewhere, nil, nil)
	return found, nil
}

// openRecord gives one that is closed again.
func (f *Fleet) openRecord(id string) (*archive, error) {
	a, err := openArchive(f.recordPath(id))
	if err != nil {
		return nil, err
	}
	if a.Close(); a.ID != id {
		return nil, fault.New(fault.CorruptCheckpoint, "%s is damaged: it is the record of another checkpoint", f.recordPath(id))
	}
	return a, nil
}

func (f *Fleet) recordIDs() (ids []string) {
	entries, _ := os.ReadDir(f.recordPath(""))
	for _, entry := range entries {
		if isID(entry.Name()) {
			ids = append(ids, entry.Name())
		}
	}
	return ids
}

// Named gives the newest with that name: those of from, which may be nil, then this program's, then the persisted ones.
func (f *Fleet) Named(name string, from *Sandbox) (found *Checkpoint) {
	owner := history.Program
	if from != nil {
		owner = history.Owner(from.id)
	}
	if found = f.at(f.tree.Named(name, owner)); found != nil {
		return found
	}
	var newest record
	for _, id := range f.recordIDs() {
		if a, err := f.openRecord(id); err == nil && name != "" && string(a.Name) == name && a.Created >= newest.Created {
			newest = a.record
		}
	}
	found, _ = f.Get(newest.ID)
	return found
}

// Origin tells when it was taken, and whether another program did that.
func (c *Checkpoint) Origin() (created int64, elsewhere bool) {
	return c.node.Created.UnixNano(), c.node.Owner == history.Elsewhere
}

// Checkpoints lists this program's and the persisted ones, oldest first.
func (f *Fleet) Checkpoints() (all []*Checkpoint) {
	for _, id := range f.recordIDs() {
		if c, _ := f.Get(id); c != nil {
			c.node.SetPersisted(true)
		}
	}
	for _, node := range f.tree.All() {
		c := f.at(node)
		if c == nil {
			continue
		}
		if _, persisted := node.Status(); persisted {
			if _, err := os.Stat(f.recordPath(node.ID)); err != nil { // another program has removed it
				node.SetPersisted(false)
				if _, archive := c.place(); node.Owner == history.Elsewhere && archive == "" {
					c.Release()
					continue
				}
			}
		}
		all = append(all, c)
	}
	return all
}

// AddUsage adds the persisted checkpoints, which share nothing.
func (f *Fleet) AddUsage(usage *driver.Usage) {
	for _, id := range f.recordIDs() {
		switch a, err := f.openRecord(id); {
		case err == nil:
			usage.Total += a.size
			usage.Checkpoints[id] = driver.Size{Bytes: a.size, Own: a.size}
		case fault.Is(err, fault.CorruptCheckpoint):
			usage.Damaged[id] = err.Error()
		}
	}
}

// RemoveDamaged reports false, and does nothing, unless AddUsage would list the id as damaged.
func (f *Fleet) RemoveDamaged(id string) (bool, error) {
	if !isID(id) {
		return false, nil
	}
	if _, err := f.openRecord(id); !fault.Is(err, fault.CorruptCheckpoint) {
		return false, nil
	}
	return true, f.removeRecord(id)
}
