package engine

import (
	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/engine/backend"
)

// UploadAs is Upload, and gives the copies to a user.
func (b *Sandbox) UploadAs(hostPath, path, user string) *call.Call[api.Nothing] {
	hostPath, err := backend.HostPath(hostPath)
	if err != nil {
		return call.Failed[api.Nothing](err)
	}
	return b.running.UploadAs(hostPath, path, user)
}
