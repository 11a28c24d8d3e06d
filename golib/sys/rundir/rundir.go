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

// Dir is a private directory. Its lock is exclusive while it is in use, and shared while it is being removed.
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
			"deltabox-server",
		}, name)
}

// isRunName reports a name that Make could have chosen.
func isRunName(name string) bool {
	number, ours := strings.CutPrefix(name, prefix)
	return ours && number != "" && strings.Trim(number, "0123456789") == ""
}

// List gives the paths of a store's run directories, whether or not they are in use.
func List(store string) (paths []string, _ error) {
	entries, err := os.ReadDir(store)
	for _, entry := range entries {
		if entry.IsDir() && isRunName(entry.Name()) { // the user may keep other things in the store
			paths = append(paths, filepath.Join(store, entry.Name()))
		}
	}
	return paths, err
}

// InUse takes a descriptor of another's run directory.
func InUse(dir int) bool {
	defer unix.Flock(dir, unix.LOCK_UN) //nolint:errcheck // it never fails
	return errors.Is(unix.Flock(dir, unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}

// retire turns an exclusive lock into a shared one, which still keeps sweeps away.
func retire(fd int) { _ = unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB) }

// Sweep removes the run directories whose programs have ended.
func (d *Dir) Sweep() {
	paths, _ := List(d.Store)
	for _, path := range paths {
		if fd, err := claim(path); err == nil {
			retire(fd)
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
	retire(d.FD)
	fsops.Discard(context.Background(), unix.AT_FDCWD, d.Path)
	unlock(d.FD)
}

// unlock does not only close: a child between fork and exec may share the lock.
func unlock(fd int) {
	_ = unix.Flock(fd, unix.LOCK_UN)
	fsops.Close(fd)
}
