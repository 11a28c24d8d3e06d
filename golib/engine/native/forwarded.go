package native

import (
	"deltabox/golib/api"
	"deltabox/golib/api/call"
)

func (p *process) Resize(rows, columns int) *call.Call[api.Nothing] {
	return p.sandbox.current().Resize(p.job, rows, columns)
}

func (b *sandbox) UploadAs(hostPath, path, user string) *call.Call[api.Nothing] {
	return b.current().UploadAs(hostPath, path, user)
}
