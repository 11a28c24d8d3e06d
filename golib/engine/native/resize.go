package native

import (
	"deltabox/golib/api"
	"deltabox/golib/api/call"
)

func (p *process) Resize(rows, columns int) *call.Call[api.Nothing] {
	return p.sandbox.current().Resize(p.job, rows, columns)
}
