package object

import (
	"errors"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

// A process that holds a file which the host replaces or removes is left with a deleted file. So is one that is restored after that.

// isGoneFromHost tells such a file under an overlay, which goes on showing it at its path. The next mounts will not.
func (c *capturer) isGoneFromHost(path string, stat *unix.Stat_t) bool {
	return fsops.IsRegular(stat) && stat.Nlink == 0 && c.scope.Tree.FromHost(path)
}

func (f *viewFile) rebuild(r *rebuilder) (int, error) {
	if r.scope.Replaced == nil {
		return f.namedFile.rebuild(r)
	}
	if old, replaced := r.scope.Replaced(f.path); replaced {
		return f.rebuildFrom(r, old)
	}
	fd, err := f.namedFile.rebuild(r)
	if errors.Is(err, unix.ENOENT) && f.flags&(unix.O_DIRECTORY|unix.O_PATH) != 0 && r.scope.Tree.FromHost(f.path) {
		// It is a working directory, or an open one.
		directory := &deleted{path: f.path, fileType: unix.S_IFDIR, attributes: fsops.Attributes{Mode: 0o755}}
		return (&deletedFile{deleted: directory, flags: f.flags}).rebuild(r)
	}
	return fd, err
}

// rebuildFrom makes a deleted copy of the host's old file.
func (f *viewFile) rebuildFrom(r *rebuilder, old int) (int, error) {
	type key struct{ replaced string }
	copied, err := once(r.shared, key{f.path}, func() (int, error) {
		stat, err := fsops.Stat(old, "")
		if err != nil {
			return -1, err
		}
		attributes := fsops.AttributesOf(&stat)
		attributes.UID, attributes.GID = 0, 0 // the sandbox may have no other user
		file := &deleted{path: f.path, fileType: unix.S_IFREG, attributes: attributes}
		file.copyData = func(to int) error {
			from, err := reopenQuietly(old)
			if err != nil {
				return err
			}
			defer unix.Close(from)
			return fsops.CopyData(from, to, stat.Size)
		}
		fd, err := file.createNearby(r.scope.Tree)
		if err == nil {
			r.own(fd)
		}
		return fd, err
	})
	if err != nil {
		return -1, err
	}
	return reopenAt(copied, f.flags, f.position)
}
