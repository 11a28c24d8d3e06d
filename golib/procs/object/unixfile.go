package object

import (
	"errors"
	"fmt"
	"path"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/identity"
	"deltabox/golib/procs/object/sock"
	"deltabox/golib/sys/fsops"
)

// socketFile is where a Unix socket can be found. The kernel knows it by its inode, which no other
// mount shares, and only bind makes one. So the file is made anew in each restore.
type socketFile struct {
	path     string            `stored:"path"`
	stat     unix.Stat_t       `stored:"stat"`
	identity identity.Identity `stored:"identity"`
}

// recordSocketFile gives nil if the file has been removed.
func (v *socketSurvey) recordSocketFile(s *liveSocket) (*socketFile, error) {
	fd, err := s.handle().File()
	if err != nil {
		return nil, s.explain(err)
	}
	v.own(fd)
	d := &descriptor{owner: s.owner, role: s.role, fd: fd, flags: unix.O_PATH}
	if err := v.examine(d); err != nil || d.stat.Nlink == 0 {
		return nil, err
	}
	file := &socketFile{path: d.link, stat: d.stat}
	if d.onView && !d.linked { // linked elsewhere, as ssh does, and then removed
		file.path, d.linked = v.scope.Tree.Locate(d.stat.Ino, d.link)
	}
	switch {
	case !d.onView || !d.linked:
		return nil, s.refuse("a Unix socket bound to " + d.link + ", which is not among the sandbox's files")
	case d.stat.Nlink > 1:
		return nil, s.passing("a file that has several hard links")
	}
	v.set.tied = true
	file.identity, err = v.scope.Tree.Identity(fd)
	return file, err
}

// bind puts the socket's file over the dead one that the checkpoint's layers hold.
func (f *socketFile) bind(tree Tree, s sock.Socket, name sock.Address) (file int, err error) {
	dir, err := openIn(tree, path.Dir(f.path), unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return -1, err
	}
	defer unix.Close(dir)
	file = -1
	err = fsops.KeepingTimes(dir, func() (err error) {
		file, err = s.BindAt(name, dir, path.Base(f.path))
		return err
	})
	if err != nil {
		fsops.Close(file)
		return -1, fmt.Errorf("bind %s again: %w", f.path, err)
	}
	return file, nil
}

// finish comes after every connect, which changes the access time.
func (f *socketFile) finish(tree Tree, file int) error {
	name := fsops.ProcPath(file)
	err := errors.Join(
		unix.Chown(name, int(f.stat.Uid), int(f.stat.Gid)),
		unix.Chmod(name, f.stat.Mode&^unix.S_IFMT),
		unix.UtimesNano(name, []unix.Timespec{f.stat.Atim, f.stat.Mtim}),
		tree.SetIdentity(file, f.identity),
	)
	if err != nil {
		return fmt.Errorf("set the attributes of %s: %w", f.path, err)
	}
	return nil
}
