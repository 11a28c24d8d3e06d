// Package control is what the engine asks of a microVM's monitor, which it trusts.
package control

import (
	"time"

	"deltabox/golib/wire"
)

// The calls.
const (
	// Start boots the machine, or restores it.
	Start wire.Method[Machine, wire.None] = "vm.start"
	// Dial gives a connection to the agent, once that listens.
	Dial wire.Method[wire.None, wire.None] = "vm.dial"
	// Save takes a snapshot. The machine goes on, whether or not that fails.
	Save wire.Method[SaveRequest, wire.None] = "vm.save"
	// Await tells why the machine has stopped.
	Await wire.Method[wire.None, string] = "vm.await"
)

// DiskBytes is the size of a machine's own disk, which is sparse.
const DiskBytes = 64 << 30

// Shape is what a machine is made of.
type Shape struct {
	Base      string `json:"base"` // the name of its read-only disk in the guest directory
	MemoryMiB int64  `json:"memory_mib"`
	CPUs      int64  `json:"cpus"`
}

// Machine describes one to start.
type Machine struct {
	Shape
	// Dir is its own, and empty. The monitor removes it.
	Dir   string
	Guest string
	// Jailer may be empty. Otherwise the monitor must be root, and the init of new PID and mount namespaces.
	Firecracker, Jailer string
	Patience            time.Duration
	// From is the snapshot to restore, or the zero value to boot.
	From Snapshot
}

// Snapshot is a directory, and how many snapshots lead up to it, itself included.
type Snapshot struct {
	Dir   string
	Depth int
}

// DiskName is the copy of the disk in a snapshot. It is needed only to start a machine.
const DiskName = "disk"

// SaveRequest names an empty directory, and the machine's last snapshot or else the one that it was restored from.
type SaveRequest struct {
	Dir    string
	Parent Snapshot
}
