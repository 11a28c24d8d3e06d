package driver

import "deltabox/golib/api"

// Limits bound one generation and its view. Zero is no limit.
type Limits struct {
	Memory int64 `stored:"Memory"` // bytes
	PIDs   int64 `stored:"Tasks"`  // processes and threads
	Disk   int64 `stored:"Disk"`   // bytes of the files that it has made or changed
	CPUs   int64 `stored:"CPUs"`   // how many processors it asked for
	// Processors are the ones that it has been given on this host, as an affinity mask.
	Processors [16]uint64 `stored:"-"`
}

// CanBeExceeded reports a limit that has to be watched.
func (l Limits) CanBeExceeded() bool { return l.Memory != 0 || l.PIDs != 0 || l.Disk != 0 }

// Exceeded has, for each api.Limit, when a generation last ran into it: nanoseconds since the Unix epoch, or zero.
type Exceeded [api.LimitDisk + 1]int64
