// Package fsops works on files through directory descriptors. Sandboxes choose the names and the
// links that it meets, so nothing here follows a symbolic link or depends on a path's length.
package fsops

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/log"
)

// PathError adds the call and the name to an errno. It passes nil through.
func PathError(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: name, Err: err}
}

// Close closes descriptors that have nothing left to report. It skips negative ones.
func Close(fds ...int) {
	for _, fd := range fds {
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
}

// OpenRead opens an entry for reading, leaving its access time alone where that is allowed.
func OpenRead(dir int, name string, flags int) (int, error) {
	flags |= unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC
	fd, err := unix.Openat(dir, name, flags|unix.O_NOATIME, 0)
	if errors.Is(err, unix.EPERM) {
		fd, err = unix.Openat(dir, name, flags, 0)
	}
	return fd, PathError("open", name, err)
}

// OpenDir opens a subdirectory for reading.
func OpenDir(dir int, name string) (int, error) { return OpenRead(dir, name, unix.O_DIRECTORY) }

// MakeDir makes a private directory and opens it.
func MakeDir(dir int, name string) (int, error) {
	if err := unix.Mkdirat(dir, name, 0o700); err != nil {
		return -1, PathError("mkdir", name, err)
	}
	return OpenDir(dir, name)
}

// OpenBeneath opens a relative path that has no symbolic link in it.
func OpenBeneath(dir int, path string, flags int) (int, error) {
	return Open2(dir, path, &unix.OpenHow{
		Flags:   uint64(flags | unix.O_CLOEXEC),
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	})
}

// Open2 is openat2, tried again when a rename or mount anywhere on the host disturbed it.
func Open2(dir int, path string, how *unix.OpenHow) (fd int, err error) {
	for range 1000 {
		if fd, err = unix.Openat2(dir, path, how); !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			break
		}
	}
	return fd, PathError("open", path, err)
}

// ProcPath names a descriptor, for the calls that take no descriptor or refuse one opened with O_PATH.
func ProcPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// Stat describes an entry, or dir itself if name is empty.
func Stat(dir int, name string) (unix.Stat_t, error) {
	var stat unix.Stat_t
	err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH)
	return stat, PathError("stat", name, err)
}

// IsDir reports a directory.
func IsDir(stat *unix.Stat_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFDIR }

// IsRegular reports a regular file.
func IsRegular(stat *unix.Stat_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFREG }

// IsSymlink reports a symbolic link.
func IsSymlink(stat *unix.Stat_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFLNK }

// Readlink gives the target of a symbolic link.
func Readlink(dir int, name string) (string, error) {
	buffer := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(dir, name, buffer)
	if err != nil {
		return "", PathError("readlink", name, err)
	}
	return string(buffer[:n]), nil
}

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// Names lists a directory from its start.
func Names(dir int) (names []string, err error) {
	err = list(dir, func(records []byte) { _, _, names = unix.ParseDirent(records, -1, names) })
	return names, err
}

func list(dir int, parse func(records []byte)) error {
	if _, err := unix.Seek(dir, 0, unix.SEEK_SET); err != nil {
		return PathError("list", ".", err)
	}
	buffer, _ := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buffer)
	for {
		n, err := unix.Getdents(dir, buffer[:])
		if n <= 0 {
			return PathError("list", ".", err)
		}
		parse(buffer[:n])
	}
}

// InDir opens a subdirectory for the length of a call.
func InDir(dir int, name string, work func(child int) error) error {
	child, err := OpenDir(dir, name)
	if err != nil {
		return err
	}
	defer Close(child)
	return work(child)
}

// RemoveAll removes a file or a tree. It goes on past what it cannot remove, and gives the first error.
func RemoveAll(dir int, name string) error {
	err := unix.Unlinkat(dir, name, 0)
	if !errors.Is(err, unix.EISDIR) {
		return PathError("remove", name, err)
	}
	if err = unix.Unlinkat(dir, name, unix.AT_REMOVEDIR); !errors.Is(err, unix.ENOTEMPTY) {
		return PathError("remove", name, err)
	}
	if err = InDir(dir, name, Empty); err != nil {
		return err
	}
	return PathError("remove", name, unix.Unlinkat(dir, name, unix.AT_REMOVEDIR))
}

// Discard is RemoveAll where no call can report a failure. What is missing is none.
func Discard(ctx context.Context, dir int, name string) {
	if err := RemoveAll(dir, name); !errors.Is(err, unix.ENOENT) {
		log.Failure(ctx, "remove files from the store", errors.Unwrap(err)) // the name may be a workload's
	}
}

// Empty removes all that a directory holds.
func Empty(dir int) (first error) {
	errList := Each(dir, func(e *Entry) error {
		if err := RemoveAll(dir, e.Name); first == nil && !errors.Is(err, unix.ENOENT) {
			first = err
		}
		return nil
	})
	return cmp.Or(errList, first)
}

// KeepingTimes runs a change to a directory's entries, and then puts its times back.
func KeepingTimes(dir int, change func() error) error {
	stat, err := Stat(dir, "")
	if err != nil {
		return err
	}
	return errors.Join(change(), SetTimes(dir, ".", stat.Atim, stat.Mtim))
}

// SetTimes sets an entry's access and modification times.
func SetTimes(dir int, name string, accessed, modified unix.Timespec) error {
	times := []unix.Timespec{accessed, modified}
	return PathError("set the times of", name, unix.UtimesNanoAt(dir, name, times, unix.AT_SYMLINK_NOFOLLOW))
}
