package driver

import "deltabox/golib/api"

// Limits bound one generation and its view. Zero is no limit.
type Limits struct {
	Memory int64 `stored:"Memory"` // bytes
	PIDs   int64 `stored:"Tasks"`  // processes and threads
	Disk   int64 `stored:"Disk"`   // bytes of the files that it has made or changed
}

// Exceeded has, for each api.Limit, when a generation last ran into it: nanoseconds since the Unix epoch, or zero.
type Exceeded [api.LimitDisk + 1]int64
