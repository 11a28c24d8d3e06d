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

// Survey is what runs in a store, in all programs.
//
//c:db_result
type Survey struct {
	Live   []LiveSandbox `c:"live_sandboxes"`  // oldest first
	Silent []Program     `c:"silent_programs"` // those that did not answer: stopped, hung, or of an earlier release
}

// Program is one that has a store open, as ps(1) would show it to the caller.
//
//c:db_program
type Program struct {
	PID     int // 0 if the caller cannot see it, as from another container
	UID     uint32
	Command string // the arguments, joined by spaces
}

// LiveSandbox is a sandbox of some program.
//
//c:db_live_sandbox
type LiveSandbox struct {
	ID        string // "build" for a step of an image's build
	Owner     Program
	Created   time.Time // when it was opened or forked, since the Unix epoch
	InMicrovm bool
	Measured  bool  // if not, it was busy for too long, and the rest is 0
	Memory    int64 // bytes, as its limit would count them
	Disk      int64 // likewise
	Processes int64
}
