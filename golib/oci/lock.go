package oci

import (
	"errors"
	"io/fs"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Lock is an flock on an image's directory: shared to use it, exclusive to write or remove it.
type Lock struct {
	dir      *os.File
	released sync.Once
}

// LockDir locks the directory that has the path once the lock is held: its last holder may have renamed it.
func LockDir(path string, how int) (*Lock, error) {
	for {
		dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		if err != nil {
			return nil, err
		}
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			err = unix.Flock(int(dir.Fd()), how)
		}
		if err != nil {
			dir.Close()
			return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
		}
		lock := &Lock{dir: dir}
		locked, err := dir.Stat()
		named, namedErr := os.Lstat(path)
		if err = errors.Join(err, namedErr); err == nil && os.SameFile(locked, named) {
			return lock, nil
		}
		lock.Release()
		if err != nil {
			return nil, err
		}
	}
}

// Release unlocks before it closes: a child between fork and exec may share the lock.
func (l *Lock) Release() {
	l.released.Do(func() {
		_ = unix.Flock(int(l.dir.Fd()), unix.LOCK_UN)
		l.dir.Close()
	})
}
