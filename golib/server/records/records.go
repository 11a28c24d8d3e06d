// Package records keeps what the server knows of a persisted checkpoint, in a JSON file named after that.
//
// A record is written before its checkpoint is persisted, and removed after it. So a kill leaves no checkpoint that
// nothing would ever remove, and the next server drops a record that has none.
package records

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/atomicwriter"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/log"
	"deltabox/golib/sys/fsync"
)

// Shelf has the records of one kind. Their `json` names are a stored format.
type Shelf[T any] struct {
	store api.Store
	dir   string
}

// Open gives the records too, by checkpoint. One that cannot be read is logged, and left where it is.
func Open[T any](ctx context.Context, store api.Store, dir string) (*Shelf[T], map[string]T, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, nil, err
	}
	entries, err := os.ReadDir(dir)
	if err = errors.Join(err, fsync.Path(filepath.Dir(dir))); err != nil {
		return nil, nil, err
	}
	s, all := &Shelf[T]{store, dir}, map[string]T{}
	for _, entry := range entries {
		path, id := filepath.Join(dir, entry.Name()), strings.TrimSuffix(entry.Name(), ".json")
		if _, err := store.Find(nil, id); !driver.IsCheckpointID(id) || fault.Is(err, fault.CheckpointNotFound) {
			log.Failure(ctx, "remove a draft, or the record of a checkpoint that has gone", os.Remove(path))
			continue
		}
		var record T
		text, err := os.ReadFile(path)
		if err == nil {
			err = json.Unmarshal(text, &record)
		}
		if log.Failure(ctx, "read "+path, err); err == nil {
			all[id] = record
		}
	}
	return s, all, nil
}

func (s *Shelf[T]) path(id string) string { return filepath.Join(s.dir, id+".json") }

// Add persists a checkpoint with its record. After a failure both are gone.
func (s *Shelf[T]) Add(ctx context.Context, checkpoint api.Checkpoint, record T) error {
	path := s.path(checkpoint.ID())
	text, err := json.Marshal(record)
	if err == nil {
		err = os.WriteFile(path, text, 0o600)
	}
	if err == nil {
		// The flush ends while the checkpoint is still being gathered.
		persisting := checkpoint.Persist()
		flushErr := errors.Join(fsync.Path(path), fsync.Path(s.dir))
		_, err = persisting.Within(ctx)
		err = cmp.Or(err, flushErr)
	}
	if err != nil {
		log.Failure(ctx, "undo a checkpoint that was not stored", s.Remove(checkpoint.ID()))
	}
	return err
}

// Write replaces a record.
func (s *Shelf[T]) Write(id string, record T) error {
	text, err := json.Marshal(record)
	if err == nil {
		err = atomicwriter.WriteFile(s.path(id), text, 0o600)
	}
	if err != nil {
		return fmt.Errorf("write the server's record: %w", err)
	}
	return fsync.Path(s.dir)
}

// Remove takes a checkpoint and its record off the disk.
func (s *Shelf[T]) Remove(id string) error {
	found, err := s.store.Find(nil, id)
	switch {
	case err == nil:
		_, err = found.Checkpoint.Remove().Await()
	case fault.Is(err, fault.CorruptCheckpoint):
		_, err = s.store.RemoveDamaged(id).Await()
	}
	if err != nil && !fault.Is(err, fault.CheckpointNotFound) {
		return err
	}
	return os.RemoveAll(s.path(id))
}
