package microvm

import (
	"io"

	"golang.org/x/sys/unix"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/microvm/protocol"
	"deltabox/golib/microvm/transfer"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/rundir"
)

func (b *sandbox) UploadAs(hostPath, path, user string) *call.Call[api.Nothing] {
	x := beginOn(b, protocol.Upload, protocol.Paths{Host: hostPath, Inside: path, User: user})
	x.send = func(to io.Writer) error { return transfer.Send(to, hostPath, b.machine.backend.skipStore()) }
	return x.asCall()
}

func (b *sandbox) Download(path, hostPath string) *call.Call[api.Nothing] {
	x := beginOn(b, protocol.Download, protocol.Paths{Host: hostPath, Inside: path})
	options := transfer.Options{Limit: b.machine.capacity(), ModeMask: unix.S_ISUID | unix.S_ISGID}
	x.receive = func(from io.Reader) error { return transfer.Receive(from, hostPath, options) }
	return x.asCall()
}

// skipStore keeps the store, which has other sandboxes' files, out of a copy.
func (v *Backend) skipStore() transfer.Skip {
	store, _ := fsops.Stat(unix.AT_FDCWD, v.store)
	isStore := func(stat *unix.Stat_t) bool { return stat.Dev == store.Dev && stat.Ino == store.Ino }
	return func(dir int, name string, stat *unix.Stat_t) bool {
		if !rundir.IsOurs(name) || !fsops.IsDir(stat) {
			return isStore(stat)
		}
		parent, _ := fsops.Stat(dir, "") // the copy began at the store itself
		return isStore(stat) || isStore(&parent)
	}
}
