package object

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
)

// largeFile is O_LARGEFILE as the kernel shows it. open(2) sets it, and pipe(2) does not.
const largeFile = 0o100000

// reopenFlags are the flags of F_GETFL that open(2) takes again.
const reopenFlags = unix.O_ACCMODE | unix.O_APPEND | unix.O_NONBLOCK | unix.O_SYNC | unix.O_DIRECT |
	unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_NOATIME | unix.O_PATH

// openIn opens a path of the sandbox. The path came from the kernel, so a link on the way means that it has changed.
func openIn(tree Tree, path string, flags int) (int, error) {
	if flags&unix.O_PATH == 0 {
		flags |= unix.O_NOCTTY
	}
	how := unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS}
	for {
		fd, err := unix.Openat2(tree.Root(), path, &how)
		if err == nil {
			return fd, nil
		}
		if !errors.Is(err, unix.EINTR) {
			return -1, fmt.Errorf("open %s again: %w", path, err)
		}
	}
}

// takeFromInit moves one of init's descriptors to the helper.
func takeFromInit(scope *Scope, there int) (int, error) {
	fd, err := scope.Init.Take(there)
	return unlessFailed(fd, errors.Join(err, scope.Init.CloseAll([]int{there})))
}

// reopen makes another description of what a descriptor of the helper refers to.
func reopen(fd, flags int) (int, error) { return procfs.Open(self, "fd/"+strconv.Itoa(fd), flags) }

// reopenQuietly opens a file for reading, and leaves its access time alone where the kernel allows that.
func reopenQuietly(fd int) (int, error) {
	opened, err := reopen(fd, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOATIME)
	if errors.Is(err, unix.EPERM) {
		return reopen(fd, unix.O_RDONLY|unix.O_NONBLOCK)
	}
	return opened, err
}

// ownDescriptors stays open.
var ownDescriptors = sync.OnceValues(func() (procfs.Dir, error) { return procfs.OpenDir(self, "fd") })

// deviceOf gives the device of a new descriptor, which it closes, or else one that no file has.
func deviceOf(fd int, err error) uint64 {
	stat := unix.Stat_t{Dev: ^uint64(0)}
	if err == nil {
		_ = unix.Fstat(fd, &stat)
		unix.Close(fd)
	}
	return stat.Dev
}

// The kernel's own file systems for pipes and for sockets.
var (
	pipeDevice = sync.OnceValue(func() uint64 {
		ends, err := newPipe(defaultPipeSize)
		if err == nil {
			unix.Close(ends[1])
		}
		return deviceOf(ends[0], err)
	})
	socketDevice = sync.OnceValue(func() uint64 { return deviceOf(unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)) })
)

// linkOf gives what /proc shows for a descriptor of the helper.
func linkOf(fd int, stat *unix.Stat_t) (string, error) {
	switch stat.Dev {
	case pipeDevice():
		return "pipe:[" + strconv.FormatUint(stat.Ino, 10) + "]", nil
	case socketDevice():
		return "socket:[" + strconv.FormatUint(stat.Ino, 10) + "]", nil
	}
	dir, err := ownDescriptors()
	if err != nil {
		return procfs.Link(self, "fd/"+strconv.Itoa(fd))
	}
	return dir.Link(strconv.Itoa(fd))
}

func mountOf(fd int) (uint64, error) {
	var stat unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &stat); err != nil {
		return 0, fmt.Errorf("find the mount of a file: %w", err)
	}
	return stat.Mnt_id, nil
}

// leadsTo reports whether a path that the kernel gave for a file still names it.
func leadsTo(tree Tree, path string, mount, inode uint64) bool {
	fd, err := openIn(tree, path, unix.O_PATH|unix.O_NOFOLLOW)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var stat unix.Statx_t
	if unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID|unix.STATX_INO, &stat) != nil || stat.Mnt_id != mount {
		return false
	}
	// A name may really end as the kernel's mark does.
	return stat.Ino == inode || !strings.HasSuffix(path, procfs.Deleted)
}

func fileSystemOf(fd int) int64 {
	var stat unix.Statfs_t
	_ = unix.Fstatfs(fd, &stat)
	return stat.Type
}

// unlessFailed gives a new descriptor, or closes it if setting it up has failed.
func unlessFailed(fd int, err error) (int, error) {
	if err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}
