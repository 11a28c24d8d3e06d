package api

import "time"

// Footprint is what a running sandbox takes of its machine.
type Footprint struct {
	// Memory and Disk are the bytes that are held against those limits.
	Memory, Disk int64
	FreeDisk     int64 // what its file system has left
	Processes    int64 // but for init and zombies
	// CPU is what its processes have used, those that were waited for included. A rollback starts the count again.
	CPU time.Duration
}
