// Package rundir gives a helper its own directory in the store, and clears away those of dead programs.
package rundir

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/log"
	"deltabox/golib/sys/fsops"
)

const prefix = "deltabox-run-"

// Dir is a private directory, locked for as long as it is in use.
type Dir struct {
	FD    int
	Path  string
	Store string // without symbolic links
}

// Make creates the store if need be, and a run directory in it.
func Make(store string) (*Dir, error) {
	if err := os.MkdirAll(store, 0o700); err != nil {
		return nil, err
	}
	store, err := filepath.Abs(store)
	if err == nil {
		store, err = filepath.EvalSymlinks(store)
	}
	if err != nil {
		return nil, err
	}
	for range 100 {
		path, err := os.MkdirTemp(store, prefix)
		if err != nil {
			return nil, err
		}
		fd, err := claim(path)
		if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EWOULDBLOCK) {
			continue // another program's sweep took it before we could
		}
		if err != nil {
			_ = os.Remove(path)
			return nil, err
		}
		// Layers must inherit neither a group nor an access list from the store.
		_ = unix.Fremovexattr(fd, "system.posix_acl_default")
		_ = unix.Fchown(fd, 0, 0)
		_ = unix.Fchmod(fd, 0o700)
		return &Dir{FD: fd, Path: path, Store: store}, nil
	}
	return nil, fmt.Errorf("lock a directory in %s: %w", store, unix.EWOULDBLOCK)
}

// claim locks a run directory that nobody holds.
func claim(path string) (int, error) {
	fd, err := fsops.OpenDir(unix.AT_FDCWD, path)
	if err != nil {
		return -1, err
	}
	if err = unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); err == nil {
		_, err = fsops.Stat(unix.AT_FDCWD, path)
	}
	if err != nil {
		fsops.Close(fd)
		return -1, fsops.PathError("lock", path, err)
	}
	return fd, nil
}

// IsOurs reports the name of any directory that DeltaBox makes in a store.
func IsOurs(name string) bool {
	return isRunName(name) || strings.HasPrefix(name, "deltabox-python") ||
		slices.Contains([]string{
			"deltabox-data", "deltabox-images", "deltabox-guest", "deltabox-microvm", "deltabox-langgraph", "deltabox-searches",
		}, name)
}

// isRunName reports a name that Make could have chosen.
func isRunName(name string) bool {
	number, ours := strings.CutPrefix(name, prefix)
	return ours && number != "" && strings.Trim(number, "0123456789") == ""
}

// Sweep removes the run directories whose programs have ended.
func (d *Dir) Sweep() {
	entries, _ := os.ReadDir(d.Store)
	for _, entry := range entries {
		if !isRunName(entry.Name()) {
			continue // the user may keep other things in the store
		}
		path := filepath.Join(d.Store, entry.Name())
		if fd, err := claim(path); err == nil {
			// No warning: files of another mapping of ids stay until a program that has it sweeps.
			end := log.Step(context.Background(), "remove a dead program's files")
			err = errors.Unwrap(fsops.RemoveAll(unix.AT_FDCWD, path))
			end(&err)
			unlock(fd)
		}
	}
}

// Remove deletes the directory. What cannot go now is left to a later sweep.
func (d *Dir) Remove() {
	fsops.Discard(context.Background(), unix.AT_FDCWD, d.Path)
	unlock(d.FD)
}

// unlock does not only close: a child between fork and exec may share the lock.
func unlock(fd int) {
	_ = unix.Flock(fd, unix.LOCK_UN)
	fsops.Close(fd)
}
