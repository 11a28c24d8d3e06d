package filesd

import (
	"path"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/identity"
	"deltabox/golib/files/layer"
	"deltabox/golib/sys/fsops"
)

// inParent gives work the directory that a relative path of any length is in. It follows no link.
func inParent(root int, relative string, work func(dir int, name string) error) error {
	if len(relative) >= unix.PathMax {
		return layer.Dir{{FD: root}}.InParent(relative, func(parent layer.Dir, name string) error {
			if len(parent) == 0 {
				return unix.ENOENT
			}
			return work(parent[0].FD, name)
		})
	}
	dir, err := fsops.OpenBeneath(root, path.Dir(relative), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer fsops.Close(dir)
	return work(dir, path.Base(relative))
}

func openPath(root int, relative string) (fd int, err error) {
	if len(relative) < unix.PathMax {
		return fsops.OpenBeneath(root, relative, unix.O_PATH|unix.O_NOFOLLOW)
	}
	fd = -1
	err = inParent(root, relative, func(dir int, name string) (err error) {
		fd, err = openPath(dir, name)
		return err
	})
	return fd, err
}

func statPath(root int, relative string) (identity.File, error) {
	fd, err := openPath(root, relative)
	if err != nil {
		return identity.File{}, err
	}
	defer fsops.Close(fd)
	return identity.Stat(fd, "")
}
