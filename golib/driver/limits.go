package driver

// Limits bound one generation and its view. Zero is no limit.
type Limits struct {
	Memory int64 `stored:"Memory"` // bytes
	PIDs   int64 `stored:"Tasks"`  // processes and threads
	Disk   int64 `stored:"Disk"`   // bytes of the files that it has made or changed
}

// Limit names one of them. The numbers are part of the C ABI.
type Limit int

// The limits.
const (
	NoLimit Limit = iota
	MemoryLimit
	PIDLimit
	DiskLimit
)

// Exceeded has, for each Limit, when a generation last ran into it: nanoseconds since the Unix epoch, or zero.
type Exceeded [DiskLimit + 1]int64
