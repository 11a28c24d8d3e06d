package filesrpc

import (
	"deltabox/golib/driver"
	"deltabox/golib/wire"
)

// OpenChanges gives the two descriptors of driver.Layered.
const OpenChanges = wire.Method[driver.ViewID, wire.None]("files.openChanges")
