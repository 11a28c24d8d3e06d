package reserve

import (
	"deltabox/golib/driver"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/wire"
)

// The calls of driver.Room.
const (
	UseCall     = wire.Method[wire.None, wire.None]("reserve.use")
	DoneCall    = wire.Method[wire.None, wire.None]("reserve.done")
	ToMountCall = wire.Method[filesrpc.MountRequest, Amount]("reserve.to-mount")
	BlocksCall  = wire.Method[BlocksRequest, bool]("reserve.blocks")
)

// BlocksRequest asks whether a view is in the way of a restore.
type BlocksRequest struct {
	View driver.ViewID
	// Layers and Deleted would go with it.
	Layers  []filesrpc.ID
	Deleted int64

	Needed    Amount
	OverQuota bool
}
