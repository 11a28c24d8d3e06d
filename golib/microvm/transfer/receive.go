package transfer

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/treecopy"
	"deltabox/golib/microvm/protocol"
	"deltabox/golib/sys/fsops"
)

// Options tune what is received.
type Options struct {
	Limit    int64  // bytes
	ModeMask uint32 // the permission bits to clear
}

type receiver struct {
	Options
	from   io.Reader
	parent int      // of the target
	shared []string // paths from there
}

// place is where an entry goes. Its path starts at the target's parent.
type place struct {
	dir        int
	staged     *fsops.Staged
	name, path string
	depth      int
}

// Receive makes target, and the directories above it. A directory joins one that is there; any other file is replaced
// once all has arrived. Whatever it is sent, it follows no link at target or under it, and writes nowhere else.
func Receive(from io.Reader, target string, options Options) error {
	above, name := path.Split(target)
	if name == "" {
		name = "."
	}
	if err := os.MkdirAll(above, 0o755); err != nil {
		return failure("mkdir", above, err)
	}
	parent, err := unix.Open(above, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return failure("open", above, err)
	}
	defer fsops.Close(parent)
	r := receiver{Options: options, from: from, parent: parent}
	var top entry
	if err := protocol.Read(from, protocol.Small, &top); err != nil {
		return err
	}
	if kind := top.Mode & unix.S_IFMT; kind != unix.S_IFDIR && kind != unix.S_IFREG {
		return errors.New("a transfer must be a file or a directory")
	}
	var staged fsops.Staged
	if err = r.receive(top, place{parent, &staged, name, name, 0}, above); err == nil {
		err = failure("copy to", target, staged.Commit(parent))
	}
	if err != nil {
		staged.Abort(parent)
	}
	return err
}

func (r *receiver) receive(e entry, at place, above string) (err error) {
	if r.Limit -= entryCost; r.Limit < 0 {
		return errTooLarge
	}
	if e.Mode&unix.S_IFMT == unix.S_IFDIR {
		return failure("copy to", above+at.path, r.receiveDir(e, at, above))
	}
	_, err = at.staged.Add(at.dir, at.name, func(as string) error { return r.make(e, at, as) })
	return failure("copy to", above+at.path, err)
}

func (r *receiver) receiveDir(e entry, at place, above string) error {
	if at.depth > maxDepth {
		return fmt.Errorf("more than %d directories deep: %w", maxDepth, unix.ENAMETOOLONG)
	}
	if treecopy.KeepsItsGit(at.dir, at.name, e.Mode) {
		return r.discardDir()
	}
	staged, err := at.staged.Mkdir(at.dir, at.name)
	if err != nil {
		return err
	}
	staged.Finish = func(dir int) error {
		if err := r.finish(dir, e); !errors.Is(err, unix.EPERM) { // one that was there may be another user's
			return err
		}
		return nil
	}
	dir, err := fsops.OpenDir(at.dir, at.name)
	if err != nil {
		return err
	}
	defer fsops.Close(dir)
	if stat, err := fsops.Stat(dir, ""); err == nil && stat.Mode&0o700 != 0o700 {
		_ = unix.Fchmod(dir, stat.Mode&0o7777|0o700)
	}
	for {
		var inner entry
		switch err := protocol.Read(r.from, protocol.Small, &inner); {
		case err != nil:
			return err
		case inner.Mode == 0:
			return nil
		case !IsName(inner.Name):
			return fmt.Errorf("%.100q is not a file's name: %w", inner.Name, unix.EINVAL)
		}
		if err := r.receive(inner, place{dir, staged, inner.Name, at.path + "/" + inner.Name, at.depth + 1}, above); err != nil {
			return err
		}
	}
}

func (r *receiver) make(e entry, at place, name string) (err error) {
	switch e.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		if e.SameAs != 0 {
			return r.link(e.SameAs, at.dir, name)
		}
		if e.Shared {
			r.Limit, r.shared = r.Limit-int64(len(at.path))*entryCost/16, append(r.shared, at.staged.Path(name))
		}
		return r.makeFile(e, at.dir, name)
	case unix.S_IFLNK:
		err = unix.Symlinkat(e.Target, at.dir, name)
	case unix.S_IFIFO:
		if err = unix.Mkfifoat(at.dir, name, 0o600); err == nil {
			err = unix.Fchmodat(at.dir, name, e.Mode&0o777, 0)
		}
	default:
		err = fmt.Errorf("a file of the mode %o: %w", e.Mode, unix.EINVAL)
	}
	if err != nil {
		return err
	}
	return fsops.SetTimes(at.dir, name, timespec(e.Accessed), timespec(e.Modified))
}

func (r *receiver) link(number, dir int, name string) error {
	if number < 1 || number > len(r.shared) {
		return fmt.Errorf("a link to a file that was not sent: %w", unix.EINVAL)
	}
	first := r.shared[number-1]
	its, err := fsops.OpenBeneath(r.parent, path.Dir(first), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer fsops.Close(its)
	return unix.Linkat(its, path.Base(first), dir, name, 0)
}

func (r *receiver) makeFile(e entry, dir int, name string) error {
	fd, err := fsops.CreateFile(dir, name)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	err = readChunks(r.from, &r.Limit, func(c chunk) error {
		_, err := file.WriteAt(c.Data, c.Offset)
		return err
	})
	if err == nil {
		err = file.Truncate(e.Size)
	}
	if err != nil {
		return err
	}
	return r.finish(fd, e)
}

func (r *receiver) finish(fd int, e entry) error {
	for name, value := range e.Extended {
		if isCarried(name) {
			_ = unix.Fsetxattr(fd, name, []byte(value), 0) // not every file system has them
		}
	}
	if err := unix.Fchmod(fd, e.Mode&0o7777&^r.ModeMask); err != nil {
		return err
	}
	return fsops.SetOwnTimes(fd, timespec(e.Accessed), timespec(e.Modified))
}

func timespec(time [2]int64) unix.Timespec { return unix.Timespec{Sec: time[0], Nsec: time[1]} }
