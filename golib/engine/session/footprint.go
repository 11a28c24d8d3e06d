package session

import (
	"cmp"
	"context"

	"deltabox/golib/api"
)

// Footprint takes no share of inDrivers, which a checkpoint would have to wait for.
func (s *Session) Footprint(ctx context.Context) (api.Footprint, error) {
	taken, err := s.generation.Footprint(ctx)
	if err = cmp.Or(s.ended(), err); err != nil {
		return api.Footprint{}, err
	}
	return taken, nil
}

// AfterEnd runs work once the session has ended.
func (s *Session) AfterEnd(work func()) { context.AfterFunc(s.life, work) }
