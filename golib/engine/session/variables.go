package session

import (
	"errors"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
)

// SetVariable is not written yet.
func (s *Session) SetVariable(string, []byte, api.RunOptions) *call.Call[api.Result] {
	return call.Failed[api.Result](errors.ErrUnsupported)
}

// GetVariable is not written yet.
func (s *Session) GetVariable(string, api.RunOptions) *call.Call[api.Result] {
	return call.Failed[api.Result](errors.ErrUnsupported)
}
