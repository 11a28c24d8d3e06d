package sock

import (
	"crypto/rand"
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/mountfd"
	"deltabox/golib/sys/threads"
)

// siocUnixFile is SIOCUNIXFILE.
const siocUnixFile = unix.SIOCPROTOPRIVATE

// File gives an O_PATH descriptor of the file that a Unix socket is bound to, wherever it is now.
func (s Socket) File() (int, error) {
	fd, err := unix.IoctlRetInt(int(s), siocUnixFile)
	return fd, failed("find a socket's file", err)
}

// nowhere is a file system that no sandbox can see.
var nowhere = sync.OnceValues(func() (int, error) { return mountfd.New("tmpfs", mountfd.Inert) })

// BindUnlinked gives the socket a path for a name, and gives an O_PATH descriptor of a file that no directory has.
func (s Socket) BindUnlinked(name Address) (file int, err error) {
	dir, err := nowhere()
	if err != nil {
		return -1, err
	}
	return s.BindAt(name, dir, "")
}

// BindAt gives the socket a path for a name, and puts its file over an entry of a directory. It gives
// an O_PATH descriptor of the file.
//
// A socket keeps the very text that it was bound with, which may be relative, or lead elsewhere by now.
// So that text is resolved in a root of its own, and the file is moved out.
func (s Socket) BindAt(name Address, dir int, entry string) (file int, err error) {
	temporary := ".deltabox-" + rand.Text()
	root, err := fsops.MakeDir(dir, temporary)
	if err != nil {
		return -1, err
	}
	defer unix.Close(root)
	file = -1
	err = threads.Once(func() (err error) {
		if err := errors.Join(unix.Fchdir(root), unix.Chroot(".")); err != nil {
			return failed("enter a directory", err)
		}
		path := string(name[familySize:])
		for i := range len(path) {
			if path[i] == '/' {
				_ = unix.Mkdir(path[:i], 0o700) // bind reports what matters
			}
		}
		if err := s.Bind(name); err != nil {
			return err
		}
		if file, err = unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0); err == nil && entry != "" {
			err = unix.Renameat(unix.AT_FDCWD, path, dir, entry)
		}
		return failed("place a socket's file", err)
	})
	if err = errors.Join(err, fsops.RemoveAll(dir, temporary)); err != nil {
		fsops.Close(file)
		return -1, err
	}
	return file, nil
}
