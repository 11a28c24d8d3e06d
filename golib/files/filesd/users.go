package filesd

import (
	"errors"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/identity"
	"deltabox/golib/files/kernelfs"
	"deltabox/golib/files/shim"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/mountfd"
)

// Users is the processes in a mount namespace.
type Users interface {
	// Holds reports whether one of them has a file open, or mapped shared. root is that of their tree.
	Holds(root int, file identity.File) bool
	// MoveHeldFiles stops them, and moves what they hold of TakeOutdated's files to the copies.
	MoveHeldFiles()
}

// SetUsers must come before any of them runs.
func (s *Mounts) SetUsers(users Users) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users = users
	s.tree.users.Store(&s.users)
}

// HasOutdated reports that TakeOutdated would give something.
func (t *Tree) HasOutdated() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.outdated) > 0
}

// TakeOutdated gives the files that have been copied up while the users held them, since the last call.
func (t *Tree) TakeOutdated() (files []identity.Outdated) {
	t.mu.Lock()
	defer t.mu.Unlock()
	files, t.outdated = t.outdated, nil
	return files
}

// prepareTable gives the step, for inside the namespace, that puts the table of the first view in /dev.
func (s *Mounts) prepareTable(tree *Tree) (func() error, error) {
	if s.tree.base != nil {
		return func() error { return nil }, nil
	}
	table, dev := tree.base.table, s.kernel.Mounts[0]
	mount, err := mountfd.BindReadOnly(table.FD(), "", mountfd.Plain)
	if err != nil {
		return nil, err
	}
	s.tree.fds = append(s.tree.fds, mount)
	attach := func(path string, dir int, name string) error {
		// Once it is unmounted, only this keeps the kernel from giving its device to another.
		held, err := fsops.OpenBeneath(dir, name, unix.O_PATH)
		if err != nil {
			return err
		}
		attached, err := attachPlain(table, path, held)
		s.shown, s.held = append(s.shown, attached), append(s.held, held)
		return err
	}
	return func() error {
		err := errors.Join(attach("/dev/pts", dev, "pts"), attach("/dev/mqueue", dev, "mqueue"))
		for i, kernel := range s.kernel.Mounts {
			if kernel >= 0 {
				err = errors.Join(err, attach("/"+kernelfs.Names[i], kernel, "."))
			}
		}
		return errors.Join(err, mountfd.Move(mount, dev, shim.Name))
	}, nil
}
