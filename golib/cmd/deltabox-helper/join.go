package main

import (
	"deltabox/golib/driver"
	"deltabox/golib/files/filesd"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/identity"
	"deltabox/golib/files/rename"
	"deltabox/golib/procs/procsd"
)

// No driver imports the helper's side of another. Each declares what it needs, and these types fit filesd to that.

// files is a procsd.Files and a vaultd.Files.
type files struct{ *filesd.Service }

func (f files) NewMounts(namespaces procsd.Namespaces) (procsd.Mounts, error) {
	made, err := f.Service.NewMounts(filesd.Namespaces(namespaces))
	if err != nil {
		return nil, err
	}
	return mounts{made}, nil
}

func (files) Outline(packed *filesd.Packed) filesrpc.Saved { return packed.Outline() }

type mounts struct{ *filesd.Mounts }

func (m mounts) Tree() procsd.Tree { return tree{m.Mounts.Tree()} }

func (m mounts) SetUsers(users procsd.FileUsers) { m.Mounts.SetUsers(users) }

func (m mounts) Enter(view driver.ViewID) (procsd.Switch, error) {
	entered, err := m.Mounts.Enter(view)
	if err != nil {
		return nil, err
	}
	return entered, nil
}

type tree struct{ *filesd.Tree }

func (t tree) CopyUp(fd int, intent identity.Intent) (procsd.AfterCopyUp, error) {
	next, err := t.Tree.CopyUp(fd, intent)
	return procsd.AfterCopyUp{AskAgain: next != filesd.Nothing, Recache: next == filesd.Recache}, err
}

func (t tree) NeedsRebuild(dir int) (string, bool) { return rename.NeedsRebuild(t.Tree, dir) }

func (t tree) Rebuild(path string) error { return rename.Rebuild(t.Tree, path) }
