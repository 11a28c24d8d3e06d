// Package hostmount makes the read-only mounts of host paths that the user gives a sandbox.
//
// They are bind mounts, since an overlay would go on showing what the host has since changed. A read-only mount still
// lets a process connect to a socket and write to a FIFO, so those are covered. The shim refuses any that come later.
package hostmount

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/files/installed"
	"deltabox/golib/files/layout"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/mountfd"
)

const (
	// mostSearched bounds the entries that a survey reads, since a data set may have millions.
	mostSearched = 100_000
	// mostHidden bounds the covers that each restore has to mount.
	mostHidden = 256
)

// kernelTypes are the file systems that lead to the host's processes and controls.
var kernelTypes = []int64{
	unix.PROC_SUPER_MAGIC, unix.SYSFS_MAGIC, unix.CGROUP_SUPER_MAGIC, unix.CGROUP2_SUPER_MAGIC, unix.DEVPTS_SUPER_MAGIC,
	unix.DEBUGFS_MAGIC, unix.TRACEFS_MAGIC, unix.BPF_FS_MAGIC, unix.SECURITYFS_MAGIC, unix.NSFS_MAGIC,
}

func isKernels(fd int) bool {
	var stat unix.Statfs_t
	return unix.Fstatfs(fd, &stat) == nil && slices.Contains(kernelTypes, stat.Type)
}

// open gives an O_PATH descriptor of what may be mounted. own is the directories that no sandbox may see.
func open(source string, own []string) (fd int, isFile bool, err error) {
	if installed.WithinAny(source, own) {
		return -1, false, errors.New("it is part of the store")
	}
	fd, err = fsops.Open2(unix.AT_FDCWD, source, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return -1, false, err
	}
	stat, err := fsops.Stat(fd, "")
	switch {
	case err != nil:
	case source == "/" || source == "/dev" || isKernels(fd):
		err = errors.New("it has the kernel's own files")
	case !fsops.IsDir(&stat) && !fsops.IsRegular(&stat):
		err = errors.New("it is neither a directory nor a regular file")
	default:
		return fd, !fsops.IsDir(&stat), nil
	}
	fsops.Close(fd)
	return -1, false, err
}

// Check says why a host path cannot be mounted, or else what it is.
func Check(source string, own []string) (isFile bool, _ error) {
	fd, isFile, err := open(source, own)
	fsops.Close(fd)
	return isFile, err
}

// Bind makes a detached mount, with the host's mounts under it.
func Bind(source string, isFile bool, own []string) (int, error) {
	fd, foundFile, err := open(source, own)
	if err != nil {
		return -1, err
	}
	defer fsops.Close(fd)
	if foundFile != isFile {
		return -1, errors.New("a file has taken the place of a directory, or the reverse")
	}
	return mountfd.BindReadOnly(fd, "", mountfd.Plain)
}

// Blank makes a detached mount of an empty directory, or of a file that cannot be opened.
func Blank(isFile bool) (int, error) {
	if isFile {
		return mountfd.BindReadOnly(unix.AT_FDCWD, os.DevNull, mountfd.Inert) // no device opens on such a mount
	}
	return mountfd.New("tmpfs", mountfd.Inert|unix.MOUNT_ATTR_RDONLY, "mode", "755")
}

// Survey is what lies in a host directory, by relative paths.
type Survey struct {
	Hidden    []string // what has to be covered
	Submounts []string // the host's other mounts
}

// NewSurvey looks at a host path. own is the directories that no sandbox may see.
func NewSurvey(ctx context.Context, source string, own []string) (*Survey, error) {
	s := &Survey{}
	inside := func(name string) (string, bool) { return strings.CutPrefix(name, source+"/") }
	for _, dir := range own {
		if name, is := inside(dir); is {
			s.hide(name)
		}
	}
	for _, point := range layout.HostMountPoints() {
		if name, is := inside(point); is && !installed.WithinAny(name, s.Hidden) {
			s.addSubmount(point, name)
		}
	}
	if err := s.search(ctx, source); err != nil {
		return nil, err
	}
	if len(s.Hidden) > mostHidden {
		return nil, fault.New(fault.InvalidArgument, "%s cannot be mounted: it has more than %d sockets and FIFOs, such as %s", source, mostHidden, s.Hidden[mostHidden])
	}
	return s, nil
}

func (s *Survey) hide(name string) {
	if !installed.WithinAny(name, s.Hidden) {
		s.Hidden = append(s.Hidden, name)
	}
}

func (s *Survey) addSubmount(point, name string) {
	fd, err := unix.Open(point, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer fsops.Close(fd)
	if stat, _ := fsops.Stat(fd, ""); isKernels(fd) || !fsops.IsDir(&stat) && !fsops.IsRegular(&stat) {
		s.hide(name)
	} else {
		s.Submounts = append(s.Submounts, name)
	}
}

// search finds sockets and FIFOs, nearest the top first.
func (s *Survey) search(ctx context.Context, source string) error {
	left := mostSearched
	for queue := []string{"."}; len(queue) > 0 && left > 0 && len(s.Hidden) <= mostHidden; queue = queue[1:] {
		if err := ctx.Err(); err != nil {
			return fmt.Errorf("search %s: %w", source, err)
		}
		dir, err := os.OpenFile(path.Join(source, queue[0]), os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		if err != nil {
			continue
		}
		entries, _ := dir.ReadDir(left)
		dir.Close()
		left -= len(entries)
		for _, entry := range entries {
			switch name := path.Join(queue[0], entry.Name()); {
			case entry.Type()&(fs.ModeSocket|fs.ModeNamedPipe) != 0 && len(s.Hidden) <= mostHidden:
				s.hide(name)
			case entry.IsDir() && !slices.Contains(s.Hidden, name):
				queue = append(queue, name)
			}
		}
	}
	return nil
}
