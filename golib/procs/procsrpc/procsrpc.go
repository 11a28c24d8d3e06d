// Package procsrpc is the process driver's calls from the engine to the helper.
package procsrpc

import (
	"syscall"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/wire"
)

// ID names a generation, saved processes or stored processes. The engine chooses it.
type ID uint64

// The calls. Those that return channels send one descriptor for each ChannelID, in order.
const (
	// Ready answers once the helper can serve, or says why it cannot. It sends the helper's /proc/self/statm.
	Ready  wire.Method[wire.None, wire.None] = "ready"
	Settle wire.Method[wire.None, wire.None] = "processes.settle"
	RunDir wire.Method[wire.None, string]    = "rundir"

	Probe wire.Method[driver.Engine, wire.None] = "processes.probe"

	Boot     wire.Method[BootRequest, Channels]            = "generation.boot"
	Spawn    wire.Method[SpawnRequest, Spawned]            = "generation.spawn"
	Signal   wire.Method[SignalRequest, wire.None]         = "generation.signal"
	Rebuild  wire.Method[RebuildRequest, wire.None]        = "generation.rebuild"
	Dial     wire.Method[DialRequest, wire.None]           = "generation.dial" // sends the socket
	List     wire.Method[ID, []driver.Process]             = "generation.list"
	Exceeded wire.Method[ExceededRequest, driver.Exceeded] = "generation.exceeded"
	Holding  wire.Method[HoldingRequest, driver.Holding]   = "generation.holding"
	Close    wire.Method[ID, wire.None]                    = "generation.close"
	// Footprint waits for a pause to end.
	Footprint wire.Method[ID, api.Footprint] = "generation.footprint"
	// Retire ends the processes, before the closing of their channels can make them exit.
	Retire wire.Method[ID, wire.None] = "generation.retire"

	Pause  wire.Method[PauseRequest, driver.InUse]  = "pause.begin"
	Commit wire.Method[CommitRequest, driver.Costs] = "pause.commit"
	Abort  wire.Method[ID, wire.None]               = "pause.abort"

	// Restore sends one more descriptor after the channels: the waker, a socket that takes one Decision.
	Restore wire.Method[RestoreRequest, Restored]  = "saved.restore"
	Release wire.Method[ID, wire.None]             = "processes.release"
	Free    wire.Method[ID, wire.None]             = "saved.free"
	Measure wire.Method[ID, int64]                 = "saved.measure"
	Write   wire.Method[MoveRequest, wire.None]    = "saved.write"
	Read    wire.Method[MoveRequest, driver.Costs] = "stored.read"
)

// HoldingRequest asks what a generation holds of a resource.
type HoldingRequest struct {
	Generation ID
	Resource   driver.Resource
}

// Decision is what a waker takes, as encoding/binary writes it. Closing the waker discards the spare too.
type Decision struct {
	Wake   bool
	Limits driver.Limits
}

// Channels names the descriptors of a reply.
type Channels struct{ IDs []driver.ChannelID }

// BootRequest starts a generation on a view.
type BootRequest struct {
	Generation ID
	View       driver.ViewID
	Limits     driver.Limits
}

// ExceededRequest asks which limits a generation has run into.
type ExceededRequest struct {
	Generation ID
	Refresh    bool // it is measured first
}

// SpawnRequest starts a command.
type SpawnRequest struct {
	Generation ID
	Command    driver.Command
}

// Spawned is a started command, unless it was refused.
type Spawned struct {
	PID      int
	Channels Channels
	Refused  *driver.NotExecuted
}

// SignalRequest is kill(2).
type SignalRequest struct {
	Generation ID
	PID        int
	Signal     syscall.Signal
}

// RebuildRequest names a directory by its real path.
type RebuildRequest struct {
	Generation ID
	Path       string
}

// DialRequest connects to a port inside.
type DialRequest struct {
	Generation ID
	Port       int
}

// PauseRequest begins a checkpoint.
type PauseRequest struct {
	Generation ID
	Open       []driver.ChannelID
	Engine     driver.Engine
}

// CommitRequest finishes a checkpoint.
type CommitRequest struct {
	Generation, Saved ID
	Next              driver.ViewID
}

// RestoreRequest builds a spare.
type RestoreRequest struct {
	Saved, Generation ID
	View              driver.ViewID
	Options           driver.RestoreOptions
}

// Restored is a finished spare.
type Restored struct {
	Channels Channels
	// Expires is the time on CLOCK_BOOTTIME, which counts a suspend too, at which it is too old. Zero is never.
	Expires time.Duration
	// Reusable says that a later restore can use its shared memory, if Retire comes before Close.
	Reusable bool
}

// MoveRequest writes saved processes to the vault, or reads them back.
type MoveRequest struct{ Saved, Stored ID }
