package filesd

import (
	"context"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/files/access"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/identity"
	"deltabox/golib/sys/accounts"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
	"deltabox/golib/wire"
)

func (s *Service) registerAccess(server *wire.Server) {
	filesrpc.Open.HandleWithFiles(server, func(_ context.Context, call filesrpc.Access) (_ wire.None, fds []int, err error) {
		err = s.inView(call, func(tree *Tree) error {
			fd, err := tree.files().Open(call.Path, call.Flags, call.Mode)
			if err == nil {
				fds = []int{fd}
			}
			return err
		})
		return false, fds, err
	})
	access.WriteCall.HandleWithFiles(server, func(_ context.Context, call access.WriteRequest) (opened access.Opened, fds []int, err error) {
		err = s.inView(call.Access, func(tree *Tree) (err error) {
			var fd int
			if fd, opened, err = tree.filesOf(call.Owner).OpenToWrite(call.Path, call.Size, s.run.FD); err == nil {
				fds = []int{fd}
			}
			return err
		})
		return opened, fds, err
	})
	answer(s, server, filesrpc.Exists, func(tree *Tree, call filesrpc.Access) (bool, error) { return tree.files().Exists(call.Path) })
	answer(s, server, filesrpc.Stat, func(tree *Tree, call filesrpc.Access) (api.FileStatus, error) {
		return tree.stat(call.Path, call.Flags)
	})
	answer(s, server, filesrpc.Rename, func(tree *Tree, call filesrpc.Access) (string, error) { return tree.rename(call.Path, call.NewPath) })
	answer(s, server, filesrpc.Describe, func(tree *Tree, call filesrpc.Access) ([]api.FileEntry, error) {
		return tree.files().Describe(call.Path, call.Scope)
	})
	handle := func(method wire.Method[filesrpc.Access, wire.None], work func(*Tree, filesrpc.Access) error) {
		method.Handle(server, wire.NoReply(func(call filesrpc.Access) error {
			return s.inView(call, func(tree *Tree) error { return work(tree, call) })
		}))
	}
	handle(filesrpc.Mkdir, func(tree *Tree, call filesrpc.Access) error {
		return tree.filesOf(call.Owner).Mkdir(call.Path, call.Mode, call.Parents)
	})
	handle(access.UnmakeCall, func(tree *Tree, call filesrpc.Access) error { tree.files().Unmake(call.Path); return nil })
	handle(access.GiveCall, func(tree *Tree, call filesrpc.Access) error { return tree.filesOf(call.Owner).Give(call.Path) })
	handle(filesrpc.SetAttributes, func(tree *Tree, call filesrpc.Access) error {
		return tree.files().SetAttributes(call.Path, call.Scope.Prefix, call.Attributes)
	})
	kept := s.registerRoom(server)
	handle(filesrpc.RemoveAll, func(tree *Tree, call filesrpc.Access) error {
		remove := func() error { return tree.files().RemoveAll(call.Path, tree.HasMountIn) }
		if err := remove(); !fsops.IsFull(err) {
			return err
		}
		kept.Use() // to hide a file of an older layer takes an inode, and a copy of its directory
		defer kept.Done()
		return remove()
	})
	handle(filesrpc.Upload, func(tree *Tree, call filesrpc.Access) error {
		return tree.filesOf(call.Owner).Upload(s.open, call.HostPath, call.Path, s.isStore)
	})
	handle(filesrpc.Download, func(tree *Tree, call filesrpc.Access) error {
		return tree.files().Download(s.open, call.Path, call.HostPath)
	})
}

// answer serves a call on a view's files that has a reply.
func answer[Reply any](s *Service, server *wire.Server, method wire.Method[filesrpc.Access, Reply], work func(*Tree, filesrpc.Access) (Reply, error)) {
	method.Handle(server, func(call filesrpc.Access) (reply Reply, err error) {
		err = s.inView(call, func(tree *Tree) (err error) {
			reply, err = work(tree, call)
			return err
		})
		return reply, err
	})
}

func (t *Tree) files() access.Root {
	copyUp := func(fd int, intent identity.Intent) (later bool, err error) {
		next, err := t.CopyUp(fd, intent)
		if intent == identity.ToFinish {
			warn("keep a file's identity", err) // the call itself has succeeded
		}
		return next == Finish, err
	}
	return access.Root{FD: t.root, Owner: t.base.owner, CopyUp: copyUp}
}

// filesOf is files for a call that may name an owner.
func (t *Tree) filesOf(owner *driver.User) access.Root {
	root := t.files()
	if owner != nil {
		root.Owner = ids.Owner{UID: owner.UID, GID: owner.GID}
	}
	return root
}

// inView runs work on the tree that the view's processes have.
func (s *Service) inView(call filesrpc.Access, work func(*Tree) error) error {
	if call.Owner != nil {
		if err := accounts.CheckIDs(call.Owner.UID, call.Owner.GID); err != nil {
			return err
		}
	}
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
	err = work(m.tree)
	m.tree.moveHeldFiles()
	if err != nil {
		return fault.New(fault.OS, "%w", err)
	}
	return nil
}
