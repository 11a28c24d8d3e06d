package view

import (
	"deltabox/golib/fault"
	"deltabox/golib/helper/view/access"
	"deltabox/golib/layers/plan"
	"deltabox/golib/wire"
)

func (s *Service) registerAccess(server *wire.Server) {
	plan.Open.HandleWithFiles(server, func(call plan.Access) (_ wire.None, fds []int, err error) {
		err = s.inView(call, func(root access.Root) error {
			fd, err := root.Open(call.Path, call.Flags, call.Mode)
			if err == nil {
				fds = []int{fd}
			}
			return err
		})
		return false, fds, err
	})
	plan.Exists.Handle(server, func(call plan.Access) (exists bool, err error) {
		err = s.inView(call, func(root access.Root) (err error) {
			exists, err = root.Exists(call.Path)
			return err
		})
		return exists, err
	})
	handle := func(method wire.Method[plan.Access, wire.None], work func(access.Root, plan.Access) error) {
		method.Handle(server, noReply(func(call plan.Access) error {
			return s.inView(call, func(root access.Root) error { return work(root, call) })
		}))
	}
	handle(plan.MkdirAll, func(root access.Root, call plan.Access) error { return root.MkdirAll(call.Path) })
	handle(plan.RemoveAll, func(root access.Root, call plan.Access) error { return root.RemoveAll(call.Path) })
	handle(plan.Upload, func(root access.Root, call plan.Access) error {
		return root.Upload(s.open, call.HostPath, call.Path, s.isStore)
	})
	handle(plan.Download, func(root access.Root, call plan.Access) error {
		return root.Download(s.open, call.Path, call.HostPath)
	})
}

// inView runs work on the root that the view's processes have.
func (s *Service) inView(call plan.Access, work func(access.Root) error) error {
	s.mu.Lock()
	m := s.views[call.View]
	entered := m != nil && m.entered
	s.mu.Unlock()
	if !entered {
		return errViewClosed
	}
	_, giveBack, err := m.tree.borrow()
	if err != nil {
		return err
	}
	defer giveBack()
	if err := work(access.Root(m.tree.root)); err != nil {
		return fault.New(fault.OS, "%w", err)
	}
	return nil
}
