package engine

import (
	"deltabox/golib/api/call"
	"deltabox/golib/engine/session"
)

// ReadFile gives a []byte.
func (b *Sandbox) ReadFile(path string) *call.Call {
	return b.begin(func(s *session.Session, c *call.Call) { s.ReadFile(c, path) })
}

// WriteFile takes over data, and makes the directories above the file as needed.
func (b *Sandbox) WriteFile(path string, data []byte) *call.Call {
	return b.begin(func(s *session.Session, c *call.Call) { s.WriteFile(c, path, data) })
}

// ListFiles gives a sorted []string.
func (b *Sandbox) ListFiles(path string) *call.Call {
	return b.begin(func(s *session.Session, c *call.Call) { s.ListFiles(c, path) })
}

// FileExists gives a bool.
func (b *Sandbox) FileExists(path string) *call.Call {
	return b.begin(func(s *session.Session, c *call.Call) { s.FileExists(c, path) })
}

// RemoveFile removes a file or a tree.
func (b *Sandbox) RemoveFile(path string) *call.Call {
	return b.begin(func(s *session.Session, c *call.Call) { s.RemoveFile(c, path) })
}

// Upload copies a file or a tree in from the host.
func (b *Sandbox) Upload(host, path string) *call.Call {
	host, err := HostPath(host)
	if err != nil {
		return call.Finished(nil, err)
	}
	return b.begin(func(s *session.Session, c *call.Call) { s.Upload(c, host, path) })
}

// Download copies a file or a tree out to the host.
func (b *Sandbox) Download(path, host string) *call.Call {
	host, err := HostPath(host)
	if err != nil {
		return call.Finished(nil, err)
	}
	return b.begin(func(s *session.Session, c *call.Call) { s.Download(c, path, host) })
}
