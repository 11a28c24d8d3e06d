package store

import (
	"errors"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
)

// BuildImage is not written yet.
func (s *store) BuildImage(api.BuildOptions) *call.Call[api.Images] {
	return call.Failed[api.Images](errors.ErrUnsupported)
}
