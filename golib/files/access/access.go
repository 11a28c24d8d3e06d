// Package access reaches a sandbox's files on the engine's behalf. The helper has more rights than the
// workload, so no link leads out of the root, and the kernel's own file systems are refused.
package access

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/identity"
	"deltabox/golib/files/treecopy"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
)

const umask = 0o022

// Root is a sandbox's root directory.
type Root struct {
	FD    int       // borrowed; AT_FDCWD is the host's own
	Owner ids.Owner // of what is made in it
	// CopyUp prepares a file for a change, as filesd.Tree.CopyUp does. The host's own root has none.
	CopyUp func(fd int, intent identity.Intent) (later bool, err error)
}

func (r Root) open(name string, flags int, mode uint32) (int, error) {
	how := unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Mode: uint64(mode)}
	if r.FD != unix.AT_FDCWD {
		how.Resolve = unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS
	}
	return fsops.Open2(r.FD, name, &how)
}

// refuseKernel fails for a descriptor on procfs or sysfs.
func refuseKernel(fd int) error {
	var stat unix.Statfs_t
	if err := unix.Fstatfs(fd, &stat); err != nil {
		return err
	}
	if stat.Type == unix.PROC_SUPER_MAGIC || stat.Type == unix.SYSFS_MAGIC {
		return unix.EACCES
	}
	return nil
}

// refuseSpecial fails for all but a regular file or a directory of the sandbox's own.
func refuseSpecial(fd int) error {
	stat, err := fsops.Stat(fd, "")
	switch {
	case err != nil:
		return err
	case fsops.IsSymlink(&stat):
		return unix.ELOOP
	case !fsops.IsRegular(&stat) && !fsops.IsDir(&stat):
		return unix.EINVAL
	}
	return refuseKernel(fd)
}

// named reports an error of any step as the error of one call on the user's path.
func named(op, name string, err error) error {
	var inner *fs.PathError
	if errors.As(err, &inner) {
		err = inner.Err
	}
	return fsops.PathError(op, name, err)
}

// Open opens a regular file or a directory.
func (r Root) Open(name string, flags int, mode uint32) (int, error) {
	fd, err := r.openPlain(name, flags, mode)
	return fd, named("open", name, err)
}

func (r Root) openPlain(name string, flags int, mode uint32) (int, error) {
	// Look before opening: to open a FIFO or a device is already to act on it.
	found, err := r.open(name, unix.O_PATH|flags&(unix.O_NOFOLLOW|unix.O_DIRECTORY), 0)
	if errors.Is(err, unix.ENOENT) && flags&unix.O_CREAT != 0 {
		return r.create(name, flags, mode)
	}
	if err != nil {
		return -1, err
	}
	defer fsops.Close(found)
	if flags&unix.O_CREAT != 0 && flags&unix.O_EXCL != 0 {
		return -1, unix.EEXIST
	}
	if err := refuseSpecial(found); err != nil {
		return -1, err
	}
	var later bool
	if flags&unix.O_TRUNC != 0 {
		later, err = r.CopyUp(found, identity.ToTruncate)
	} else if flags&unix.O_ACCMODE != unix.O_RDONLY {
		later, err = r.CopyUp(found, identity.ToWrite)
	}
	if err != nil {
		return -1, err
	}
	fd, err := unix.Open(fsops.ProcPath(found), flags&^(unix.O_CREAT|unix.O_NOFOLLOW)|unix.O_CLOEXEC, 0)
	if err == nil && later {
		_, _ = r.CopyUp(found, identity.ToFinish) // without it, the file's number lasts only while it is cached
	}
	return fd, err
}

// beforeRemoval prepares a file, or all the files of a tree. A name that is missing needs nothing.
func (r Root) beforeRemoval(dir int, name string) error {
	fd, err := unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil // the removal itself will say
	}
	defer fsops.Close(fd)
	if stat, err := fsops.Stat(fd, ""); err != nil || !fsops.IsDir(&stat) {
		_, err := r.CopyUp(fd, identity.ToRemove)
		return err
	}
	return fsops.Top(fd, ".").Descend(func(e *fsops.Entry) error { return r.beforeRemoval(e.Dir, e.Name) })
}

func (r Root) create(name string, flags int, mode uint32) (int, error) {
	fd, err := r.open(name, flags|unix.O_NONBLOCK|unix.O_NOCTTY, mode&0o777&^umask)
	if err != nil {
		return -1, err
	}
	// The workload may have put something else there meanwhile.
	if err = refuseSpecial(fd); err == nil {
		r.Owner.Offer(fd, "")
		err = unix.SetNonblock(fd, false)
	}
	if err != nil {
		fsops.Close(fd)
		return -1, err
	}
	return fd, nil
}

// Exists follows links, so one that leads nowhere does not exist.
func (r Root) Exists(name string) (bool, error) {
	fd, err := r.open(name, unix.O_PATH, 0)
	fsops.Close(fd)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return false, nil
	}
	return err == nil, named("stat", name, err)
}

// split parts a path without cleaning it: where ".." leads depends on the links before it.
func split(name string) (parent, last string) {
	parent, last = path.Split(strings.TrimRight(name, "/"))
	if last == "" {
		return "/", "."
	}
	return parent, last
}

// RemoveAll removes a file, a link or a tree, unless hasMount reports a mount point at or under its real path.
func (r Root) RemoveAll(name string, hasMount func(string) bool) error {
	parentName, last := split(name)
	if last == "." || last == ".." {
		return named("remove", name, unix.EINVAL)
	}
	parent, err := r.open(parentName, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return named("remove", name, err)
	}
	defer fsops.Close(parent)
	resolved, err := os.Readlink(fsops.ProcPath(parent))
	if err == nil {
		err = refuseKernel(parent)
	}
	if err == nil && hasMount(path.Join(resolved, last)) {
		err = unix.EBUSY
	}
	if err == nil {
		err = r.beforeRemoval(parent, last)
	}
	if err == nil {
		err = fsops.RemoveAll(parent, last)
	}
	return named("remove", name, err)
}

// Upload copies a file or a tree in, leaving out what skip names.
func (r Root) Upload(ctx context.Context, hostPath, name string, skip func(int, string, *unix.Stat_t) bool) error {
	found, err := unix.Open(hostPath, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return named("open", hostPath, err)
	}
	defer fsops.Close(found)
	if err := refuseSpecial(found); err != nil {
		return named("open", hostPath, err)
	}
	source, err := unix.Open(fsops.ProcPath(found), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return named("open", hostPath, err)
	}
	defer fsops.Close(source)
	parentName, last := split(name)
	if dir, err := r.open(name, unix.O_PATH|unix.O_DIRECTORY, 0); err == nil {
		fsops.Close(dir)
		parentName, last = name, "." // it may be a link to a directory, or ".." at the root
	}
	return r.inNewDir(parentName, func(parent int) error {
		if err := errors.Join(refuseKernel(parent), refuseFileOverDir(source, last)); err != nil {
			return named("upload to", name, err)
		}
		options := treecopy.Options{Skip: skip, Check: refuseKernel, Replacing: r.beforeRemoval, Owner: r.Owner}
		return treecopy.Copy(ctx, treecopy.Source{FD: source, Path: hostPath}, parent, last, options)
	})
}

// inNewDir runs work in a directory, which it makes as needed and removes again if work fails.
func (r Root) inNewDir(name string, work func(dir int) error) error {
	dir, made, err := r.makeDirs(name)
	if err != nil {
		return named("mkdir", name, err)
	}
	defer fsops.Close(dir)
	if err = work(dir); err != nil {
		r.Unmake(made)
	}
	return err
}

func refuseFileOverDir(source int, last string) error {
	stat, err := fsops.Stat(source, "")
	if err == nil && !fsops.IsDir(&stat) && (last == "." || last == "..") {
		return unix.EISDIR
	}
	return err
}

// Download copies a file or a tree out. It does not follow a link at hostPath or under it,
// since an earlier download may have put that there.
func (r Root) Download(ctx context.Context, name, hostPath string) error {
	source, err := r.Open(name, unix.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer fsops.Close(source)
	parentName, last := split(hostPath)
	host := Root{FD: unix.AT_FDCWD, Owner: ids.CallerOwner()}
	if err := refuseFileOverDir(source, last); err != nil {
		return named("download to", hostPath, err)
	}
	return host.inNewDir(parentName, func(parent int) error {
		options := treecopy.Options{Skip: isKernelDir, ModeMask: unix.S_ISUID | unix.S_ISGID, Owner: host.Owner}
		return treecopy.Copy(ctx, treecopy.Source{FD: source, Path: name}, parent, last, options)
	})
}

func isKernelDir(dir int, name string, stat *unix.Stat_t) bool {
	return fsops.IsDir(stat) &&
		fsops.InDir(dir, name, refuseKernel) != nil
}
