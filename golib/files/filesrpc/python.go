package filesrpc

import (
	"deltabox/golib/files/frozen"
	"deltabox/golib/wire"
)

// The calls by which a program's stores share what one of them has seen of the host's Python.
const (
	// TakeWatches hands over those of the helper's scans, each with its descriptor.
	TakeWatches wire.Method[wire.None, []frozen.Watched] = "files.take-watches"
	// Unchanged has, by series, the name of each copy that the engine knows to show what the host has.
	// It is true of each call that follows it.
	Unchanged wire.Method[map[string]string, wire.None] = "files.unchanged"
)
