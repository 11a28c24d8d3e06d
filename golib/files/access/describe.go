package access

import (
	"errors"
	"maps"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/api"
	"deltabox/golib/files/identity"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
)

// Describe gives the entry of a file, or those under a directory. It descends through no link but name itself.
func (r Root) Describe(name string, scope api.FileScope) ([]api.FileEntry, error) {
	flags := unix.O_RDONLY | unix.O_DIRECTORY
	if scope.Depth == 0 {
		flags = unix.O_PATH | unix.O_NOFOLLOW
	}
	fd, err := r.open(name, flags, 0)
	if err != nil {
		return nil, named("open", name, err)
	}
	defer fsops.Close(fd)
	l := listing{root: r, top: name, prefix: scope.Prefix}
	if scope.Depth == 0 {
		_, err = l.add(fd, "")
	} else {
		err = fsops.WalkOptions{Sorted: true}.Top(fd, ".").DescendIn(fd, l.visit(scope.Depth))
	}
	return l.entries, named("describe", name, err)
}

type listing struct {
	root        Root
	top, prefix string
	entries     []api.FileEntry
	bytes       int
}

// visit passes over what has gone meanwhile, and over the inside of a directory that the sandbox could not read either.
func (l *listing) visit(depth int) fsops.Visit {
	return func(e *fsops.Entry) error {
		fd, err := unix.Openat(e.Dir, e.Name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		isDir := false
		if err == nil {
			isDir, err = l.add(fd, e.Path())
			fsops.Close(fd)
		}
		if err == nil && isDir && depth > 1 {
			err = e.Descend(l.visit(depth - 1))
		}
		if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH) || errors.Is(err, os.ErrPermission) {
			return nil
		}
		return err
	}
}

func (l *listing) add(fd int, relative string) (isDir bool, _ error) {
	stat, err := ids.Stat(fd, "")
	if err != nil {
		return false, err
	}
	entry := api.FileEntry{Path: relative, Mode: stat.Mode, UID: stat.Uid, GID: stat.Gid, Size: stat.Size, Modified: api.Timespec(stat.Mtim)}
	if isDir = fsops.IsDir(&stat); isDir {
		entry.Size = 4096 // as a program inside sees it
	}
	if !fsops.IsSymlink(&stat) {
		entry.Attributes = readAttributes(fd, l.prefix)
	} else if refuseKernel(fd) == nil {
		l.follow(fd, &entry)
	}
	l.bytes += len(entry.Path) + len(entry.Target)
	for key, value := range entry.Attributes {
		l.bytes += len(key) + len(value)
	}
	if l.entries = append(l.entries, entry); len(l.entries) > api.MaxEntries || l.bytes > api.MaxEntryBytes {
		return false, unix.E2BIG
	}
	return isDir, nil
}

func (l *listing) follow(link int, entry *api.FileEntry) {
	name := l.top
	if entry.Path != "" {
		name += "/" + entry.Path
	}
	if target, err := l.root.open(name, unix.O_PATH, 0); err == nil {
		defer fsops.Close(target)
		resolved, errPath := os.Readlink(fsops.ProcPath(target))
		if stat, err := ids.Stat(target, ""); err == nil && errPath == nil && path.IsAbs(resolved) {
			entry.Target, entry.TargetMode, entry.Attributes = resolved, stat.Mode, readAttributes(target, l.prefix)
			return
		}
	}
	entry.Target, _ = fsops.Readlink(link, "")
}

// readAttributes takes an O_PATH descriptor. A file that cannot be opened has none to show.
func readAttributes(found int, prefix string) (attributes map[string]string) {
	if size, err := unix.Listxattr(fsops.ProcPath(found), nil); size <= 0 || err != nil || refuseSpecial(found) != nil {
		return nil
	}
	fd, err := unix.Open(fsops.ProcPath(found), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer fsops.Close(fd)
	extended, _ := fsops.ReadExtended(fd, func(name string) bool { return strings.HasPrefix(name, prefix) })
	for name, value := range extended {
		if attributes == nil {
			attributes = map[string]string{}
		}
		attributes[name[len(prefix):]] = value
	}
	return attributes
}

// SetAttributes replaces the extended attributes that have the prefix. It touches none that stays as it is.
func (r Root) SetAttributes(name, prefix string, attributes map[string]string) error {
	fd, err := r.open(name, unix.O_PATH, 0)
	if err == nil {
		defer fsops.Close(fd)
		err = refuseSpecial(fd)
	}
	if err == nil {
		err = r.setAttributes(fd, prefix, attributes)
	}
	return named("set the attributes of", name, err)
}

func (r Root) setAttributes(fd int, prefix string, attributes map[string]string) error {
	present := readAttributes(fd, prefix)
	if maps.Equal(present, attributes) {
		return nil
	}
	_, err := r.CopyUp(fd, identity.ToChange)
	for key := range present {
		if _, kept := attributes[key]; !kept && err == nil {
			err = unix.Removexattr(fsops.ProcPath(fd), prefix+key)
		}
	}
	for key, value := range attributes {
		if old, had := present[key]; (!had || old != value) && err == nil {
			err = unix.Setxattr(fsops.ProcPath(fd), prefix+key, []byte(value), 0)
		}
	}
	return err
}
