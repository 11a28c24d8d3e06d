package microvm

import (
	"io"

	"golang.org/x/sys/unix"

	"deltabox/golib/api/call"
	"deltabox/golib/engine"
	"deltabox/golib/microvm/parcel"
	"deltabox/golib/microvm/protocol"
)

// ReadFile gives a []byte.
func (b *Sandbox) ReadFile(path string) *call.Call {
	return b.begin(protocol.Request{Op: protocol.ReadFile, Path: path}).give(func(reply *protocol.Reply) any { return reply.Data })
}

// WriteFile takes over data.
func (b *Sandbox) WriteFile(path string, data []byte) *call.Call {
	return b.begin(protocol.Request{Op: protocol.WriteFile, Path: path, Data: data}).give(nil)
}

// ListFiles gives a []string.
func (b *Sandbox) ListFiles(path string) *call.Call {
	return b.begin(protocol.Request{Op: protocol.ListFiles, Path: path}).give(func(reply *protocol.Reply) any { return reply.Names })
}

// FileExists gives a bool.
func (b *Sandbox) FileExists(path string) *call.Call {
	return b.begin(protocol.Request{Op: protocol.FileExists, Path: path}).give(func(reply *protocol.Reply) any { return reply.Flag })
}

// RemoveFile removes a file or a tree.
func (b *Sandbox) RemoveFile(path string) *call.Call {
	return b.begin(protocol.Request{Op: protocol.RemoveFile, Path: path}).give(nil)
}

// Upload copies a file or a tree in from the host.
func (b *Sandbox) Upload(host, path string) *call.Call {
	host, err := engine.HostPath(host)
	if err != nil {
		return failed(err)
	}
	x := b.begin(protocol.Request{Op: protocol.Upload, Path: path, HostPath: host})
	x.send = func(to io.Writer) error { return parcel.Send(to, host, b.machine.fleet.skipStore()) }
	return x.give(nil)
}

// Download copies a file or a tree out to the host.
func (b *Sandbox) Download(path, host string) *call.Call {
	host, err := engine.HostPath(host)
	if err != nil {
		return failed(err)
	}
	x := b.begin(protocol.Request{Op: protocol.Download, Path: path, HostPath: host})
	options := parcel.Options{Limit: b.machine.capacity(), ModeMask: unix.S_ISUID | unix.S_ISGID}
	x.receive = func(from io.Reader) error { return parcel.Receive(from, host, options) }
	return x.give(nil)
}
