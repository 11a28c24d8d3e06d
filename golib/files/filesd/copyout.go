package filesd

import (
	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/files/copyout"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/layer"
	"deltabox/golib/sys/fsops"
)

// copyVolume is sealVolume for processes that stay on their mounts. copies is the stack that the last copy led to.
func (s *Service) copyVolume(m *view, index int, id filesrpc.ID, open []driver.OpenFile, copies []filesrpc.ID, work *sealing) (filesrpc.Sealed, error) {
	sealed, mounted, last := filesrpc.Sealed{Copied: true, OpenFiles: filesrpc.OpenFiles{Writable: writable(open)}}, m.overlays[index], m.manifests[index]
	if _, _, changed, err := mounted.Changes(); err != nil || !changed && last == nil {
		return sealed, err
	}
	if err := mounted.Flush(); err != nil {
		return sealed, err
	}
	upper := copyout.Upper{
		FD: mounted.Upper, Last: last, Mapped: map[uint64]bool{}, Untimed: s.isUntimed(),
		Copies: func() (layer.Dir, error) { return layer.OpenStack(s.run.FD, m.base.lowers(index, copies)) },
	}
	for _, file := range open {
		if stat, err := fsops.Stat(mounted.Upper, file.Path); err == nil && file.MappedWritable {
			upper.Mapped[stat.Ino] = true
		}
	}
	changes, err := copyout.Scan(upper)
	if err != nil {
		return sealed, err
	}
	journal := &work.journals[index]
	m.manifests[index] = changes.Manifest
	journal.Add(func() error {
		m.manifests[index] = last
		return nil
	})
	if !changes.Any() {
		return sealed, nil
	}
	top, err := fsops.MakeDir(s.run.FD, dirName(id))
	if err != nil {
		return sealed, err
	}
	work.fds = append(work.fds, top)
	journal.Add(func() error {
		s.forget(dirName(id))
		return fsops.RemoveAll(s.run.FD, dirName(id))
	})
	if sealed.Weight, err = changes.Write(top); err != nil {
		return sealed, err
	}
	sealed.Layer = id
	copied, err := m.tree.listFiles(index, top)
	if err != nil {
		return sealed, err
	}
	return sealed, copied.recordCopied(dirName(id))
}

// isUntimed is true of tmpfs, where a page that was first read through a mapping is then written with no fault.
func (s *Service) isUntimed() bool {
	var stat unix.Statfs_t
	return unix.Fstatfs(s.run.FD, &stat) != nil || stat.Type == unix.TMPFS_MAGIC
}

// inUpper gives work the upper directory of the volume that has a path, and the path from there. No volume has
// a path in a read-only host directory.
func (t *Tree) inUpper(path string, work func(index, upper int, relative string) error) error {
	overlays, giveBack, err := t.borrow()
	if err != nil {
		return err
	}
	defer giveBack()
	index, relative := t.base.volumeOf(path)
	if index < 0 {
		return fsops.PathError("find the volume of", path, unix.EROFS)
	}
	return work(index, overlays[index].Upper, relative)
}

// Mutability describes the regular file at an absolute path that has no link in it.
func (t *Tree) Mutability(path string) (mutability copyout.Mutability) {
	s := t.service
	_ = t.inUpper(path, func(index, upper int, relative string) error {
		mutability.Overlaid, mutability.Mutable = true, s.mounter.Switchable // DeltaFS caches the pages itself
		fd, err := fsops.OpenBeneath(upper, relative, unix.O_PATH)
		if err != nil {
			return err
		}
		defer fsops.Close(fd)
		if mutability.Mutable, mutability.Untimed = true, s.isUntimed(); s.mounter.Switchable {
			return nil
		}
		if _, err := unix.Getxattr(fsops.ProcPath(fd), fsops.OverlayPrefix+"origin", nil); err == nil {
			mutability.CopiedUp = true
			return nil
		}
		// The copy of a file with several names has no such mark.
		stack, err := layer.OpenStack(s.run.FD, t.base.lowers(index, t.volumes[index].Layers))
		if err != nil {
			mutability.CopiedUp = true
			return err
		}
		defer stack.Close()
		return stack.InParent(relative, func(parent layer.Dir, name string) error {
			below, err := parent.Visible(name)
			mutability.CopiedUp = err != nil || below != nil && below.Stat.Nlink > 1
			return err
		})
	})
	return mutability
}

// OpenWritten reads a file of an upper directory from under the overlay, where no inotify watch sees it.
func (t *Tree) OpenWritten(path string) (fd int, err error) {
	fd = -1
	err = t.inUpper(path, func(_, upper int, relative string) (err error) {
		fd, err = fsops.OpenBeneath(upper, relative, unix.O_RDONLY|unix.O_NOATIME)
		return err
	})
	return fd, err
}
