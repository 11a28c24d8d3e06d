package filesd

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/fault/failpoint"
	"deltabox/golib/files/identity"
	"deltabox/golib/files/kernelfs"
	"deltabox/golib/files/oldmounts"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
	"deltabox/golib/sys/mountfd"
	"deltabox/golib/sys/undo"
)

// writersTimeout bounds the wait for descriptors that are on their way to being closed.
const writersTimeout = 2 * time.Second

// Namespaces are borrowed descriptors of a new generation. Mount is a copy of the empty namespace,
// and ProcContext is an fsopen("proc") made inside the generation's PID namespace.
type Namespaces struct{ Mount, Net, IPC, ProcContext int }

// Mounts is a generation's mount namespace.
type Mounts struct {
	service   *Service
	namespace *oldmounts.Namespace
	kernel    *kernelfs.Set
	users     Users
	shown     []*identity.Mount // of the kernel's own file systems, from the first view on
	held      []int             // their roots

	mu      sync.Mutex // guards the rest
	tree    *Tree
	pending *Switch
	retired bool
	closed  bool
}

// NewMounts prepares all of a generation's tree that does not depend on its view.
// It stacks a new root on the namespace's: a process that is there already must then setns to it again.
func (s *Service) NewMounts(namespaces Namespaces) (*Mounts, error) {
	if err := failpoint.Check("files-namespace"); err != nil {
		return nil, err
	}
	kernel, err := kernelfs.NewSet(kernelfs.Namespaces(namespaces), ids.CallerIsRoot())
	if errors.Is(err, unix.EPERM) {
		return nil, fault.New(fault.HostUnsupported, "%w: the host may hide parts of /proc, as containers do", err)
	}
	if err != nil {
		return nil, err
	}
	namespace, err := unix.FcntlInt(uintptr(namespaces.Mount), unix.F_DUPFD_CLOEXEC, 0)
	blank := &Tree{service: s, root: kernel.Root, shm: -1, fds: []int{kernel.Root}, pins: 1}
	mounts := &Mounts{service: s, namespace: oldmounts.New(s.workers, namespace, kernel.FirstRoot), kernel: kernel, tree: blank}
	if err != nil {
		mounts.Close()
		return nil, fmt.Errorf("prepare a mount namespace: %w", err)
	}
	return mounts, nil
}

// Tree is the present tree.
func (s *Mounts) Tree() *Tree {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tree
}

// Switch is a change of tree that can still be taken back. Call Commit or Undo.
type Switch struct {
	mounts *Mounts
	old    *Tree // on kernelfs.OldRoot
}

// Enter moves the namespace, and the root of each process in it, to a view. A view can be entered once.
func (s *Mounts) Enter(id driver.ViewID) (*Switch, error) {
	tree, err := s.service.claim(id)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.retired || s.pending != nil {
		tree.leave()
		return nil, fault.New(fault.Internal, "the mount namespace has ended, or is between two views")
	}
	if s.users != nil {
		tree.users.Store(&s.users)
	}
	showTable, err := s.prepareTable(tree)
	if err != nil {
		tree.leave()
		return nil, err
	}
	join := func() error { return errors.Join(showTable(), tree.join(), failpoint.Check("files-enter")) }
	if err := s.namespace.Run(func() error { return s.swap(s.tree, tree, join) }); err != nil {
		tree.leave()
		return nil, fmt.Errorf("switch the sandbox's root: %w", err)
	}
	s.pending = &Switch{mounts: s, old: s.tree}
	s.tree = tree
	return s.pending, nil
}

// swap makes another tree the root, and leaves the present one on kernelfs.OldRoot. A failure changes nothing.
func (s *Mounts) swap(from, to *Tree, join func() error) error {
	var back undo.Stack
	defer back.Run()
	undoWith := func(step func() error) { back.Add(func() { warn("undo a switch of root", step()) }) }
	if err := mountfd.Move(to.root, from.root, ""); err != nil {
		return err
	}
	undoWith(func() error { return mountfd.Detach(to.root) })
	if err := join(); err != nil {
		return err
	}
	// These move rather than being bound again, so that what is open in them keeps its path.
	for i, mount := range s.kernel.Mounts {
		if mount < 0 {
			continue
		}
		if err := mountfd.Move(mount, to.root, kernelfs.Names[i]); err != nil {
			return err
		}
		undoWith(func() error { return mountfd.Move(mount, from.root, kernelfs.Names[i]) })
	}
	// /dev has taken the old /dev/shm along. The same path now leads to the directory it was bound from.
	dev := s.kernel.Mounts[0]
	if from.shm >= 0 {
		if err := mountfd.Move(from.shm, from.root, shmPath); err != nil {
			return err
		}
		undoWith(func() error { return mountfd.Move(from.shm, dev, "shm") })
	}
	if to.shm >= 0 {
		if err := mountfd.Move(to.shm, dev, "shm"); err != nil {
			return err
		}
		undoWith(func() error { return mountfd.Move(to.shm, to.root, "") })
	}
	// pivot_root takes only paths, and no path leads to the covered directory: start there, and climb to the new root.
	if err := unix.Fchdir(s.kernel.CoveredDir); err != nil {
		return fmt.Errorf("pivot_root: %w", err)
	}
	if err := unix.PivotRoot("../..", kernelfs.OldRoot); err != nil {
		return fmt.Errorf("pivot_root: %w", err)
	}
	back.Keep()
	return nil
}

var errSwitchOver = fault.New(fault.Internal, "the switch of root has ended already")

// Undo pivots back. The view that was entered cannot be entered again.
func (w *Switch) Undo() error {
	s := w.mounts
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending != w {
		return errSwitchOver
	}
	err := s.namespace.Run(func() error {
		if err := s.swap(s.tree, w.old, func() error { return nil }); err != nil {
			return err
		}
		return mountfd.Detach(s.tree.root)
	})
	if err != nil {
		return fmt.Errorf("switch the sandbox's root back: %w", err)
	}
	s.tree.forbidReuse()
	s.tree.leave()
	s.tree, s.pending = w.old, nil
	return nil
}

// Commit makes the old tree read-only and detaches it. No file of it may be open for writing.
// After a failure the old tree is as it was, and Undo is still possible.
func (w *Switch) Commit() error {
	s := w.mounts
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending != w {
		return errSwitchOver
	}
	if err := failpoint.Check("files-switch"); err != nil {
		return err
	}
	if err := s.putAway(w.old); err != nil {
		return err
	}
	s.pending = nil
	return nil
}

// putAway makes a tree read-only and takes it out of the root. It may be the present one, if nothing runs.
func (s *Mounts) putAway(old *Tree) error {
	for deadline := time.Now().Add(writersTimeout); ; time.Sleep(time.Millisecond) {
		err := s.namespace.Run(func() error {
			// Nothing else stops a write to a sealed layer through, say, /proc/self/exe.
			if err := old.setReadOnly(old != s.tree); err != nil {
				return err
			}
			return old.detach(s.namespace, s.tree.root)
		})
		switch {
		case err == nil:
			old.leave()
			return nil
		case !errors.Is(err, unix.EBUSY):
			return fmt.Errorf("put the old mounts away: %w", err)
		case time.Now().After(deadline):
			return fault.New(fault.UnsupportedState, "a file of the sandbox is open for writing outside it: %w", err)
		}
	}
}

// Retire does to the present tree what Commit does to an old one. The processes must be dead.
func (s *Mounts) Retire() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.retired {
		return nil
	}
	err := s.putAway(s.tree)
	s.retired = err == nil
	return err
}

// Close lets the namespace go. A tree that was not retired falls apart with it, pinned or not.
func (s *Mounts) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	s.closed = true
	if s.pending != nil {
		s.pending.old.forbidReuse()
		s.pending.old.leave()
		s.pending = nil
	}
	tree := s.tree
	_, giveBack, errRetired := tree.borrow()
	tree.leave()
	s.service.background.Add(func() {
		if errRetired == nil {
			s.abandon(tree)
			giveBack()
		}
		for _, mount := range s.shown {
			mount.Release()
		}
		fsops.Close(s.held...)
		s.kernel.Close()
		s.namespace.Release()
	})
}

// abandon deals with the present tree of a closed namespace.
func (s *Mounts) abandon(tree *Tree) {
	shared, quiet := s.namespace.IsShared(), false
	err := s.namespace.Run(func() error {
		if quiet = tree.quiesce(); shared {
			return mountfd.Detach(tree.root) // the namespace lives on for its old mounts
		}
		return nil
	})
	warn("unmount a closed sandbox's files", err)
	if !quiet {
		tree.forbidReuse()
	}
}
