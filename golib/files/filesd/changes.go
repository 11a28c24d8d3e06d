package filesd

import (
	"context"

	"deltabox/golib/driver"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/wire"
)

func (s *Service) registerChanges(server *wire.Server) {
	filesrpc.OpenChanges.HandleWithFiles(server, func(_ context.Context, id driver.ViewID) (wire.None, []int, error) {
		m, err := s.await(id)
		if err != nil {
			return false, nil, err
		}
		upper, err := fsops.OpenDir(m.overlays[0].Upper, ".")
		if err != nil {
			return false, nil, err
		}
		root, err := fsops.OpenDir(m.overlays[0].Root, ".")
		if err != nil {
			fsops.Close(upper)
			return false, nil, err
		}
		return false, []int{upper, root}, nil
	})
}
