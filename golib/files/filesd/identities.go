package filesd

import (
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/identity"
	"deltabox/golib/files/shim"
	"deltabox/golib/sys/fsops"
)

// tablesName is a tmpfs in the run directory. Unlike a memfd, a file of one can be mounted in a sandbox's /dev.
const tablesName = "tables.d"

var lastTable atomic.Uint64

func (s *Service) mountTables() error {
	err := s.workers.Run(func() error {
		return errors.Join(unix.Mkdir(tablesName, 0o700), unix.Mount("deltabox", tablesName, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=700,size=0"))
	})
	if err != nil {
		return fmt.Errorf("mount a tmpfs: %w", err)
	}
	s.closing.Add(func() { _ = unix.Unmount(fsops.ProcPath(s.run.FD)+"/"+tablesName, unix.MNT_DETACH) })
	return nil
}

// newTable takes what a stored base had of its table, or nothing.
func (s *Service) newTable(code []byte, paths []string) (*identity.Table, error) {
	name := tablesName + "/" + strconv.FormatUint(lastTable.Add(1), 36)
	fd, err := unix.Openat(s.run.FD, name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o444)
	if err != nil {
		return nil, fsops.PathError("create", "a table of files", err)
	}
	return identity.New(fd, identity.Options{
		Code: shim.CodeFor(code), Paths: paths,
		ReusesInodes: s.reusesInodes(),
		Closed:       func() { _ = unix.Unlinkat(s.run.FD, name, 0) },
	})
}

func (s *Service) reusesInodes() bool {
	var store unix.Statfs_t
	_ = unix.Fstatfs(s.run.FD, &store)
	return !s.mounter.Switchable && store.Type != unix.TMPFS_MAGIC && store.Type != unix.BTRFS_SUPER_MAGIC
}

// asMounted gives work a directory of the run directory, and one that numbers its files as an overlay will.
// Only DeltaFS has numbers of its own.
func (s *Service) asMounted(name string, work func(dir, shown int) error) error {
	return fsops.InDir(s.run.FD, name+"/.", func(dir int) error {
		if !s.mounter.Switchable {
			return work(dir, dir)
		}
		alone, err := s.mounter.Mount([]string{name})
		if err != nil {
			return err
		}
		defer alone.Release()
		return work(dir, alone.Root)
	})
}

// walk visits some files under an overlay, with the numbers that it shows.
type walk func(visit func(path string, f identity.File) error) error

// layerWalk is that of a directory of the run directory.
func (s *Service) layerWalk(name string) walk {
	return func(visit func(string, identity.File) error) error {
		return s.asMounted(name, func(dir, shown int) error {
			return identity.WalkLayer(dir, shown, func(e identity.LayerFile) (err error) {
				if e.Path == identity.RootPath {
					e.File, err = identity.Stat(dir, "")
				}
				return errors.Join(err, visit(e.Path, e.File))
			})
		})
	}
}

func (w walk) readInto(read identity.ByPath, v *identity.Volume) error {
	return w(func(path string, f identity.File) error {
		read[path] = v.Identity(f)
		return nil
	})
}

// readIdentities gives the identities in some directories of a volume, the newest first.
func (s *Service) readIdentities(v *identity.Volume, names ...string) (identity.ByPath, error) {
	read := identity.ByPath{}
	for i := len(names) - 1; i >= 0; i-- {
		if err := s.layerWalk(names[i]).readInto(read, v); err != nil {
			return nil, err
		}
	}
	return read, nil
}

// recordLayer gives the files of a new directory the identities of their paths. The others keep their own.
func (s *Service) recordLayer(v *identity.Volume, owner, name string, identities identity.ByPath) error {
	return s.recordFiles(v, owner, s.layerWalk(name), identities)
}

func (s *Service) recordFiles(v *identity.Volume, owner string, files walk, identities identity.ByPath) error {
	entries := s.newEntries(v, owner)
	return files(func(path string, f identity.File) error {
		id, known := identities[path]
		if !known {
			id = v.Identity(f)
		}
		return entries.Add(f, id)
	})
}

// recordDirectories is for a base, whose files show the kernel's numbers. Its directories need entries all the same,
// or their times would show that they have been copied up.
func (s *Service) recordDirectories(v *identity.Volume, name string) error {
	entries := s.newEntries(v, name)
	return s.asMounted(name, func(dir, shown int) error {
		return identity.WalkDirectories(dir, shown, func(e identity.LayerFile) error { return entries.Add(e.File, v.Identity(e.File)) })
	})
}

// newEntries starts entries that last as long as a directory of the run directory does.
func (s *Service) newEntries(v *identity.Volume, owner string) *identity.Layer {
	entries := v.NewLayer()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.entries[owner] = append(s.entries[owner], entries)
	return entries
}

// forget drops what is known of a directory's files, which are about to go.
func (s *Service) forget(name string) {
	s.mu.Lock()
	all := s.entries[name]
	delete(s.entries, name)
	s.mu.Unlock()
	for _, entries := range all {
		entries.Forget()
	}
	s.links.forget(name)
}

// attach has the tree's mounts show the devices that they always have, and obey the bits that they should.
func (t *Tree) attach() error {
	for index, mounted := range t.overlays {
		root, top, err := t.rootsOf(index, mounted.Root)
		if err != nil {
			return err
		}
		attached, err := t.base.volumes[index].identities.Attach(root, top)
		if t.shown = append(t.shown, attached); err != nil {
			return err
		}
	}
	for _, host := range t.hostMounts {
		attached, err := attachPlain(t.base.table, "/"+host.Path, host.FD)
		if t.shown = append(t.shown, attached); err != nil {
			return err
		}
	}
	return t.honourSetIDs()
}

func (t *Tree) rootsOf(index, overlay int) (root, top identity.File, err error) {
	if root, err = identity.Stat(overlay, ""); err == nil {
		top, err = identity.Stat(t.service.run.FD, t.base.lowers(index, t.volumes[index].Layers)[0]+"/.")
	}
	return root, top, err
}

func attachPlain(table *identity.Table, path string, mount int) (*identity.Mount, error) {
	f, err := identity.Stat(mount, "")
	if err != nil {
		return nil, err
	}
	return table.Attach(path, f.Device)
}

// volumeWith gives the volume that has a file, or -1.
func (t *Tree) volumeWith(f identity.File) int {
	for index := range t.overlays {
		if t.shown[index].Has(f) {
			return index
		}
	}
	return -1
}

// Identity gives what processes see of an open file, which a checkpoint is about to make a copy of. It is zero
// for a file of no volume.
func (t *Tree) Identity(fd int) (identity.Identity, error) {
	f, err := identity.Stat(fd, "")
	index := t.volumeWith(f)
	if err != nil || index < 0 {
		return identity.Identity{}, err
	}
	// A directory with a number of its own cannot be told from one with a lower directory's.
	if mount := t.shown[index]; mount.IsNew(f) && !f.IsDir() {
		err = mount.Share(f)
	}
	return t.shown[index].Identity(f), err
}

// SetIdentity has a new file of an upper directory show as the one that it stands for, unless that is zero.
func (t *Tree) SetIdentity(fd int, id identity.Identity) error {
	f, err := identity.Stat(fd, "")
	if index := t.volumeWith(f); err == nil && index >= 0 && id.Number != 0 {
		return t.shown[index].Keep(f, id)
	}
	return err
}
