package view

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/failpoint"
	"deltabox/golib/fault"
	"deltabox/golib/helper/view/fsops"
	"deltabox/golib/helper/view/kernelfs"
	"deltabox/golib/helper/view/layout"
	"deltabox/golib/helper/view/mountfd"
	"deltabox/golib/undo"
)

// writersTimeout bounds the wait for descriptors that are on their way to being closed.
const writersTimeout = 2 * time.Second

// Namespaces are borrowed descriptors of a new generation. Mount is a copy of the lobby,
// and ProcContext is an fsopen("proc") made inside the generation's PID namespace.
type Namespaces struct{ Mount, Net, IPC, ProcContext int }

// Stage is a generation's mount namespace.
type Stage struct {
	service   *Service
	namespace int
	kernel    *kernelfs.Set

	mu      sync.Mutex // guards the rest
	tree    *Tree
	pending *Switch
	closed  bool
}

// NewStage prepares all of a generation's tree that does not depend on its view.
func (s *Service) NewStage(namespaces Namespaces) (*Stage, error) {
	if err := failpoint.Check("files-stage"); err != nil {
		return nil, err
	}
	kernel, err := kernelfs.Furnish(kernelfs.Namespaces(namespaces), layout.IsHostRoot())
	if errors.Is(err, unix.EPERM) {
		return nil, fault.New(fault.HostUnsupported, "%w: the host may hide parts of /proc, as containers do", err)
	}
	if err != nil {
		return nil, err
	}
	lobby := &Tree{service: s, shm: -1, pins: 1}
	stage := &Stage{service: s, namespace: -1, kernel: kernel, tree: lobby}
	lobby.root, err = lobby.own(unix.Openat(kernel.Mounts[0], "..", unix.O_PATH|unix.O_CLOEXEC, 0))
	if err == nil {
		stage.namespace, err = unix.FcntlInt(uintptr(namespaces.Mount), unix.F_DUPFD_CLOEXEC, 0)
	}
	if err != nil {
		stage.Close()
		return nil, fmt.Errorf("prepare a mount namespace: %w", err)
	}
	return stage, nil
}

// Tree is the present tree.
func (s *Stage) Tree() *Tree {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tree
}

// Switch is a change of tree that can still be taken back. Call Commit or Undo.
type Switch struct {
	stage *Stage
	old   *Tree
	berth string // where the old tree is mounted meanwhile
}

// Enter moves the namespace, and the root of each process in it, to a view. A view can be entered once.
func (s *Stage) Enter(id driver.ViewID) (*Switch, error) {
	tree, err := s.service.claim(id)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.enter(tree, func() error { return errors.Join(tree.join(), failpoint.Check("files-enter")) })
}

// enter takes over the tree.
func (s *Stage) enter(tree *Tree, join func() error) (*Switch, error) {
	if s.closed || s.pending != nil {
		tree.leave()
		return nil, fault.New(fault.Internal, "the mount namespace is closed, or between two views")
	}
	berth, err := s.pivot(tree, join)
	if err != nil {
		tree.leave()
		return nil, fmt.Errorf("switch the sandbox's root: %w", err)
	}
	s.pending = &Switch{stage: s, old: s.tree, berth: berth}
	s.tree = tree
	return s.pending, nil
}

// pivot makes another tree the root, and leaves the present one on a new berth. A failure changes nothing.
func (s *Stage) pivot(to *Tree, join func() error) (string, error) {
	berth, err := s.service.lobby.NewBerth()
	if err != nil {
		return "", err
	}
	if err = s.service.workers.In(s.namespace, func() error { return s.swap(s.tree, to, join, berth) }); err != nil {
		_ = s.service.lobby.RemoveBerth(berth)
	}
	return berth, err
}

func (s *Stage) swap(from, to *Tree, join func() error, berth string) error {
	var back undo.Stack
	defer back.Run()
	if err := mountfd.Move(to.root, from.root, ""); err != nil {
		return err
	}
	back.Add(func() {
		if unix.Fchdir(to.root) == nil {
			_ = unix.Unmount(".", unix.MNT_DETACH)
		}
	})
	if err := join(); err != nil {
		return err
	}
	// These move rather than being cloned, so that what is open in them keeps its path.
	for i, mount := range s.kernel.Mounts {
		if mount < 0 {
			continue
		}
		if err := mountfd.Move(mount, to.root, kernelfs.Names[i]); err != nil {
			return err
		}
		back.Add(func() { _ = mountfd.Move(mount, from.root, kernelfs.Names[i]) })
	}
	// /dev has taken the old /dev/shm along. The same path now leads to the directory it was bound from.
	dev := s.kernel.Mounts[0]
	if from.shm >= 0 {
		if err := mountfd.Move(from.shm, from.root, shmPath); err != nil {
			return err
		}
		back.Add(func() { _ = mountfd.Move(from.shm, dev, "shm") })
	}
	if to.shm >= 0 {
		if err := mountfd.Move(to.shm, dev, "shm"); err != nil {
			return err
		}
		back.Add(func() { _ = mountfd.Move(to.shm, to.root, "") })
	}
	// pivot_root takes only paths, and no path leads to the attic: start there, and climb to the new root.
	if err := unix.Fchdir(s.kernel.Attic); err != nil {
		return fmt.Errorf("pivot_root: %w", err)
	}
	if err := unix.PivotRoot("../..", berth); err != nil {
		return fmt.Errorf("pivot_root: %w", err)
	}
	back.Keep()
	return nil
}

var errSwitchOver = fault.New(fault.Internal, "the switch of root has ended already")

// Undo pivots back. The view that was entered cannot be entered again.
func (w *Switch) Undo() error {
	s := w.stage
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending != w {
		return errSwitchOver
	}
	berth, err := s.pivot(w.old, func() error { return nil })
	if err != nil {
		return fmt.Errorf("switch the sandbox's root back: %w", err)
	}
	s.tree.leave()
	s.tree, s.pending = w.old, nil
	return errors.Join(s.service.lobby.RemoveBerth(berth), s.service.lobby.RemoveBerth(w.berth))
}

// Commit makes the old tree read-only and detaches it. No file of it may be open for writing.
// After a failure the old tree is as it was, and Undo is still possible.
func (w *Switch) Commit() error {
	w.stage.mu.Lock()
	defer w.stage.mu.Unlock()
	if w.stage.pending != w {
		return errSwitchOver
	}
	if err := failpoint.Check("files-switch"); err != nil {
		return err
	}
	return w.commit()
}

func (w *Switch) commit() error {
	s := w.stage
	// Nothing else stops a write to a frozen layer through, say, /proc/self/exe.
	for deadline := time.Now().Add(writersTimeout); w.old.base != nil; time.Sleep(time.Millisecond) {
		err := s.service.workers.In(s.namespace, func() error { return mountfd.SetReadOnly(w.old.root) })
		if err == nil {
			break
		}
		if !errors.Is(err, unix.EBUSY) {
			return fmt.Errorf("make the old mounts read-only: %w", err)
		}
		if time.Now().After(deadline) {
			return fault.New(fault.UnsupportedState, "a file of the sandbox is open for writing outside it: %w", err)
		}
	}
	err := s.service.lobby.RemoveBerth(w.berth)
	w.old.leave()
	s.pending = nil
	return err
}

// Retire does to the present tree what Commit does to an old one. The processes must be dead.
func (s *Stage) Retire() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.tree.base == nil {
		return nil
	}
	blank := &Tree{service: s.service, shm: -1, pins: 1}
	err := s.service.workers.In(s.service.Lobby(), func() (err error) {
		blank.root, err = blank.own(mountfd.Clone(unix.AT_FDCWD, "/"))
		return err
	})
	if err != nil {
		blank.leave()
		return err
	}
	change, err := s.enter(blank, func() error { return nil })
	if err != nil {
		return err
	}
	return change.commit()
}

// Close lets the namespace go. A tree that was not retired falls apart with it, pinned or not.
func (s *Stage) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	s.closed = true
	pending := s.pending
	s.pending = nil
	s.service.background.Add(func() {
		if pending != nil {
			_ = s.service.lobby.RemoveBerth(pending.berth)
		}
		s.kernel.Close()
		fsops.Close(s.namespace)
	})
	if pending != nil {
		pending.old.leave()
	}
	s.tree.leave()
}
