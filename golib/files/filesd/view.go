package filesd

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/fault/failpoint"
	"deltabox/golib/files/copyout"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/layout"
	"deltabox/golib/files/oldmounts"
	"deltabox/golib/files/openfiles"
	"deltabox/golib/files/overlay"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/mountfd"
)

// arrivalTimeout bounds the wait for a mount request. It was sent before the call that waits for it,
// so only a view that has been closed already takes this long.
const arrivalTimeout = 10 * time.Second

// view is one view.
type view struct {
	arrived, ready chan struct{}

	// These are set before ready is closed.
	err      error
	request  filesrpc.MountRequest
	base     *base
	overlays []*overlay.Overlay // one for each volume
	// manifests describe the uppers as they were last copied out. Only the view's seals use them, one at a time.
	manifests []*copyout.Manifest
	watches   []*copyout.Watch
	large     []*largeFiles

	// Service.mu guards the rest.
	tree    *Tree
	entered bool
	closed  bool
	sealed  *sealing
}

var errViewClosed = fault.New(fault.SandboxClosed, "the sandbox's files have been closed")

// slot gives the record of a view, whose request may not have come yet.
func (s *Service) slot(id driver.ViewID) *view {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.views[id] == nil {
		s.views[id] = &view{arrived: make(chan struct{}), ready: make(chan struct{})}
	}
	return s.views[id]
}

// await gives a view once it is mounted.
func (s *Service) await(id driver.ViewID) (*view, error) {
	m := s.slot(id)
	select {
	case <-m.arrived:
	case <-time.After(arrivalTimeout):
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.views, id)
		return nil, errViewClosed
	case <-s.open.Done():
		return nil, errViewClosed
	}
	<-m.ready
	return m, m.err
}

func (s *Service) mount(request filesrpc.MountRequest) error {
	m := s.slot(request.View)
	close(m.arrived)
	defer close(m.ready)
	m.request, m.manifests = request, make([]*copyout.Manifest, len(request.Volumes))
	m.watches = make([]*copyout.Watch, len(request.Volumes))
	if m.err = s.build(m); m.err != nil {
		m.err = fmt.Errorf("mount the sandbox's files: %w", m.err)
	}
	return m.err
}

func (s *Service) build(m *view) (err error) {
	defer fault.Recover(&err)
	if m.base, err = s.base(m.request.Base); err != nil {
		return err
	}
	for index := range m.request.Volumes {
		m.large = append(m.large, &largeFiles{})
		mounted, err := s.mountVolume(m, index)
		if err != nil {
			return fmt.Errorf("%s: %w", m.base.volumes[index].path, err)
		}
		m.overlays = append(m.overlays, mounted)
	}
	if err := failpoint.Check("files-mount"); err != nil {
		return err
	}
	tree, err := s.newTree(m)
	s.mu.Lock()
	defer s.mu.Unlock()
	m.tree = tree
	return err
}

func (s *Service) mountVolume(m *view, index int) (*overlay.Overlay, error) {
	state := m.request.Volumes[index]
	lowers := m.base.lowers(index, state.Layers)
	if state.Keep {
		previous, err := s.await(m.request.Previous)
		if err != nil {
			return nil, err
		}
		previous.overlays[index].Retain()
		return previous.overlays[index], nil
	}
	if err := s.writeLayers(state.Layers...); err != nil {
		return nil, err
	}
	if index > 0 && len(state.Layers) == 0 {
		return s.mounter.MountUntouched(lowers, m.base.volumes[index].reusable)
	}
	mounted, err := s.mounter.Mount(lowers)
	if err != nil {
		return nil, err
	}
	if err := openfiles.Restore(mounted.Root, mounted.Upper, s.run.FD, dirName(state.OpenFiles.SideDir), state.OpenFiles.SideFiles); err != nil {
		mounted.Release()
		return nil, err
	}
	base, large := m.request.Base, m.large[index]
	mounted.Salvage(func() { s.salvage(base, mounted.Upper, large) })
	return mounted, nil
}

// newTree makes the view's own mounts, detached, so that Enter has only to join them.
func (s *Service) newTree(m *view) (*Tree, error) {
	tree := &Tree{service: s, base: m.base, volumes: m.request.Volumes, overlays: m.overlays, root: -1, shm: -1, pins: 1}
	for _, mounted := range m.overlays {
		mounted.Retain()
	}
	var errRoot, errShm error
	tree.root, errRoot = tree.own(m.overlays[0].Bind(""))
	tree.shm, errShm = tree.own(m.overlays[0].Bind(shmPath))
	err := errors.Join(errRoot, errShm)
	overlaid := m.overlays[1:]
	for _, mount := range m.base.mounts {
		if err != nil {
			break
		}
		var fd int
		switch mount.Kind {
		case layout.Overlaid:
			fd, err = tree.own(overlaid[0].Bind(""))
			overlaid = overlaid[1:]
		case layout.ReadOnly:
			fd, err = tree.own(mountfd.BindReadOnly(unix.AT_FDCWD, mount.Path, mountfd.Plain))
		case layout.Masked:
			fd, err = tree.own(m.overlays[0].Bind(mount.Path[1:]))
		}
		tree.hostMounts = append(tree.hostMounts, oldmounts.Mount{FD: fd, Path: mount.Path[1:]})
	}
	if err == nil {
		err = tree.attach()
	}
	if err == nil {
		err = s.copyUpOpen(m, tree)
	}
	if err != nil {
		tree.leave()
		return nil, err
	}
	return tree, nil
}

// unmount forgets a view. The engine has had the answer to its mount request.
func (s *Service) unmount(id driver.ViewID) error {
	s.mu.Lock()
	m := s.views[id]
	if m == nil {
		s.mu.Unlock()
		return nil
	}
	delete(s.views, id)
	m.closed = true
	unused := m.tree != nil && !m.entered
	sealed := m.sealed
	s.mu.Unlock()
	if unused {
		m.tree.leave()
	}
	if sealed != nil {
		fsops.Close(sealed.fds...)
	}
	for _, watch := range m.watches {
		watch.Close()
	}
	for _, mounted := range m.overlays {
		mounted.Release()
	}
	return nil
}

// claim hands a view's tree to the one mount namespace that enters it.
func (s *Service) claim(id driver.ViewID) (*Tree, error) {
	m, err := s.await(id)
	if err != nil {
		return nil, err
	}
	if err := s.markEntered(m); err != nil {
		return nil, err
	}
	// A view that is only compared or measured needs nothing of the host.
	if err := m.tree.bindGiven(m.request.Given); err != nil {
		m.tree.leave()
		return nil, err
	}
	return m.tree, nil
}

func (s *Service) markEntered(m *view) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m.closed {
		return errViewClosed
	}
	if m.entered {
		return fault.New(fault.Internal, "view %d has been entered before", m.request.View)
	}
	m.entered = true
	return nil
}
