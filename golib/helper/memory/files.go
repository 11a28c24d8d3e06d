package memory

import (
	"fmt"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"deltabox/golib/helper/procfs"
)

// Tree is the mounts that a generation runs on.
type Tree interface {
	Root() int
	// Pin keeps the mounts joined after they are left, so that mapped files keep their paths.
	Pin()
	Unpin()
}

// file is a privately mapped file, or a program. It is opened the first time it is seen: then its
// path is on the present mounts, and later the path may name another file without maps saying so.
type file struct {
	fd    int
	tree  Tree
	users atomic.Int32
}

type fileKey struct {
	device, inode uint64
	path          string // empty for a program
}

// Files is the mapped files of one checkpoint.
type Files struct {
	byKey  map[fileKey]*file
	places map[place]Tree
	users  atomic.Int32

	// These matter only while the checkpoint is taken.
	earlier *Files
	tree    Tree
	fresh   bool
}

// NewFiles starts a checkpoint's files. earlier, which may be nil, is those of the checkpoint that
// the processes last went through: everything mapped from older mounts is there.
func NewFiles(earlier *Files, tree Tree) *Files {
	files := &Files{byKey: map[fileKey]*file{}, places: map[place]Tree{}, earlier: earlier, tree: tree}
	files.users.Store(1)
	return files
}

// Finish ends the recording, and reports whether any file is on the present mounts.
func (f *Files) Finish() (onPresentMounts bool) {
	f.earlier, f.tree = nil, nil
	return f.fresh
}

// Hold adds a user. It and Release accept nil.
func (f *Files) Hold() *Files {
	if f != nil {
		f.users.Add(1)
	}
	return f
}

// Release drops a user.
func (f *Files) Release() {
	if f == nil || f.users.Add(-1) > 0 {
		return
	}
	for _, held := range f.byKey {
		if held.users.Add(-1) == 0 {
			unix.Close(held.fd)
			held.tree.Unpin()
		}
	}
	for _, tree := range f.places {
		tree.Unpin()
	}
}

// find gives nil if the file is new and open cannot reach it.
func (f *Files) find(key fileKey, open func() (int, error)) (*file, error) {
	if known := f.byKey[key]; known != nil {
		return known, nil
	}
	if f.tree == nil {
		return f.recorded(key)
	}
	var found *file
	if f.earlier != nil {
		found = f.earlier.byKey[key]
	}
	if found == nil {
		fd, err := open()
		if err != nil || fd < 0 {
			return nil, err
		}
		found, f.fresh = &file{fd: fd, tree: f.tree}, true
		f.tree.Pin()
	}
	found.users.Add(1)
	key.path = strings.Clone(key.path) // or it would keep the whole text of maps alive
	f.byKey[key] = found
	return found, nil
}

// recorded looks among the files of a finished checkpoint. The host may have moved or removed one since.
func (f *Files) recorded(key fileKey) (found *file, _ error) {
	for other, held := range f.byKey {
		if other.device == key.device && other.inode == key.inode && other.path != "" {
			if found != nil && found != held {
				return nil, fmt.Errorf("the mapped file %s cannot be told from another", key.path)
			}
			found = held
		}
	}
	if found == nil && !strings.HasSuffix(key.path, procfs.Deleted) {
		return nil, fmt.Errorf("the mapped file %q is not among the checkpoint's", key.path)
	}
	return found, nil
}

func (f *Files) program(pid int) (*file, error) {
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, procfs.Path(pid, "exe"), 0, unix.STATX_INO|unix.STATX_MNT_ID, &stat); err != nil {
		return nil, fmt.Errorf("find the program of process %d: %w", pid, err)
	}
	f.keepMounts(place{inode: stat.Ino, mount: stat.Mnt_id})
	return f.find(fileKey{device: unix.Mkdev(stat.Dev_major, stat.Dev_minor), inode: stat.Ino}, func() (int, error) {
		return procfs.Open(pid, "exe", unix.O_RDONLY)
	})
}

// mapped gives nil for a file that was deleted before it was first seen: only real root can open those.
func (f *Files) mapped(m procfs.Mapping) (*file, error) {
	f.keepMounts(place{inode: m.Inode, start: m.Start})
	return f.find(fileKey{m.Device, m.Inode, m.Path}, func() (int, error) {
		how := unix.OpenHow{Flags: unix.O_RDONLY | unix.O_CLOEXEC | unix.O_NONBLOCK, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS}
		if strings.HasSuffix(m.Path, procfs.Deleted) {
			return -1, nil
		}
		var err error
		for _, path := range m.Paths() {
			var fd int
			if fd, err = unix.Openat2(f.tree.Root(), path, &how); err == nil {
				return fd, nil
			}
		}
		return -1, fmt.Errorf("open the mapped file %s: %w", m.Path, err)
	})
}
