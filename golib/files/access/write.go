package access

import (
	"errors"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/identity"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
	"deltabox/golib/wire"
)

// The calls with which the engine writes a file. It does the writing itself, so that the data need not cross the socket.
const (
	WriteCall  = wire.Method[WriteRequest, Opened]("files.open-to-write")
	UnmakeCall = wire.Method[filesrpc.Access, wire.None]("files.unmake")
	GiveCall   = wire.Method[filesrpc.Access, wire.None]("files.give")
)

// WriteRequest names a file, and the size that it is to have.
type WriteRequest struct {
	filesrpc.Access
	Size int64
}

// Opened is what opening a file has changed.
type Opened struct {
	// NewFile and NewDir are the real paths of the file and of the topmost directory, if they were made.
	NewFile, NewDir string
	Emptied         bool
}

// muchLarger is by how much old contents must exceed the new before it pays to spare them their copy-up.
const muchLarger = 1 << 20

// OpenToWrite opens a file to be given size bytes, and makes it and its directories as needed.
// The old contents stay, unless they are far larger and there is room for the new. scratch is a directory on the same disk.
func (r Root) OpenToWrite(name string, size int64, scratch int) (fd int, opened Opened, err error) {
	found, err := r.open(name, unix.O_PATH, 0)
	if errors.Is(err, unix.ENOENT) {
		return r.createToWrite(name)
	}
	flags := unix.O_RDWR
	if err == nil {
		stat, _ := fsops.Stat(found, "")
		fsops.Close(found)
		if size == 0 {
			flags |= unix.O_TRUNC
		} else if stat.Size > size+muchLarger {
			if held, err := setAside(scratch, size); err == nil {
				defer fsops.Close(held)
				flags |= unix.O_TRUNC
			}
		}
	}
	fd, err = r.Open(name, flags, 0)
	if opened.Emptied = flags&unix.O_TRUNC != 0; opened.Emptied && err == nil {
		_ = unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, 0, size) // before another program can take the room
	}
	return fd, opened, err
}

// Give makes a file the Owner's.
func (r Root) Give(name string) error {
	fd, err := r.Open(name, unix.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer fsops.Close(fd)
	if stat, err := ids.Stat(fd, ""); err == nil && ids.OwnerOf(&stat) == r.Owner {
		return nil // a chown would clear its set-ID bits all the same
	}
	if _, err = r.CopyUp(fd, identity.ToChange); err == nil {
		err = r.Owner.Give(fd, "")
	}
	return named("chown", name, err)
}

// setAside holds room on the disk until its descriptor is closed.
func setAside(dir int, size int64) (int, error) {
	fd, err := unix.Openat(dir, ".", unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	if err == nil {
		if err = unix.Fallocate(fd, 0, 0, size+muchLarger); err != nil {
			fsops.Close(fd)
		}
	}
	return fd, err
}

func (r Root) createToWrite(name string) (fd int, opened Opened, err error) {
	dir, made, err := r.makeDirs(name[:max(strings.LastIndexByte(name, '/'), 1)])
	if err != nil {
		return -1, opened, named("open", name, err)
	}
	fsops.Close(dir)
	if fd, err = r.Open(name, unix.O_RDWR|unix.O_CREAT, 0o644); err != nil {
		r.Unmake(made)
		return -1, opened, err
	}
	file, _ := os.Readlink(fsops.ProcPath(fd)) // name may be a link that led nowhere
	return fd, Opened{NewFile: file, NewDir: made}, nil
}

// makeDirs opens a directory, and makes it and its missing parents. made is the real path of the topmost, if any.
func (r Root) makeDirs(name string) (fd int, made string, err error) {
	fd, err = r.open(name, unix.O_PATH|unix.O_DIRECTORY, 0)
	parentName, last := split(name)
	if err == nil || last == "." || !errors.Is(err, unix.ENOENT) {
		return fd, "", err
	}
	parent, made, err := r.makeDirs(parentName)
	if err != nil {
		return -1, "", err
	}
	defer fsops.Close(parent)
	if err = unix.Mkdirat(parent, last, 0o777&^umask); err == nil {
		r.Owner.Offer(parent, last)
		if above, err := os.Readlink(fsops.ProcPath(parent)); err == nil && made == "" {
			made = path.Join(above, last)
		}
	}
	if err == nil || errors.Is(err, unix.EEXIST) {
		fd, err = r.open(name, unix.O_PATH|unix.O_DIRECTORY, 0)
	}
	if err != nil {
		r.Unmake(made)
		return -1, "", err
	}
	return fd, made, nil
}

// Unmake removes the directories that a failed call has made, as far as nobody has put anything else in them.
func (r Root) Unmake(made string) {
	if made == "" {
		return
	}
	if parent, err := r.open(path.Dir(made), unix.O_PATH|unix.O_DIRECTORY, 0); err == nil {
		defer fsops.Close(parent)
		removeEmpty(parent, path.Base(made))
	}
}

func removeEmpty(parent int, name string) {
	_ = fsops.InDir(parent, name, func(dir int) error {
		return fsops.Each(dir, func(e *fsops.Entry) error { removeEmpty(dir, e.Name); return nil })
	})
	_ = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
}
