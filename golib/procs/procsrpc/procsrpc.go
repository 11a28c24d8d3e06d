// Package procsrpc is the process driver's calls from the engine to the helper.
package procsrpc

import (
	"syscall"
	"time"

	"deltabox/golib/driver"
	"deltabox/golib/wire"
)

// ID names a generation, an image or a cold image. The engine chooses it.
type ID uint64

// The calls. Those that return channels send one descriptor for each ChannelID, in order.
const (
	// Ready answers once the helper can serve, or says why it cannot.
	Ready  wire.Method[wire.None, wire.None] = "ready"
	Settle wire.Method[wire.None, wire.None] = "processes.settle"

	Probe wire.Method[driver.Engine, wire.None] = "processes.probe"

	Boot     wire.Method[BootRequest, Channels]            = "generation.boot"
	Spawn    wire.Method[SpawnRequest, Spawned]            = "generation.spawn"
	Signal   wire.Method[SignalRequest, wire.None]         = "generation.signal"
	Dial     wire.Method[DialRequest, wire.None]           = "generation.dial" // sends the socket
	List     wire.Method[ID, []driver.Process]             = "generation.list"
	Breaches wire.Method[BreachesRequest, driver.Exceeded] = "generation.breaches"
	Close    wire.Method[ID, wire.None]                    = "generation.close"

	Pause  wire.Method[PauseRequest, driver.InUse]  = "pause.begin"
	Commit wire.Method[CommitRequest, driver.Costs] = "pause.commit"
	Abort  wire.Method[ID, wire.None]               = "pause.abort"

	// Clone sends one more descriptor after the channels: the spare's gate, a socket that takes one Verdict.
	Clone   wire.Method[CloneRequest, Cloned]      = "image.clone"
	Release wire.Method[ID, wire.None]             = "image.release"
	Free    wire.Method[ID, wire.None]             = "image.free"
	Measure wire.Method[ID, int64]                 = "image.measure"
	Write   wire.Method[MoveRequest, wire.None]    = "image.write"
	Read    wire.Method[MoveRequest, driver.Costs] = "image.read"
)

// Verdict is what a gate takes, as encoding/binary writes it. Closing the gate discards the spare too.
type Verdict struct {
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

// BreachesRequest asks which limits a generation has run into.
type BreachesRequest struct {
	Generation ID
	Refresh    bool // it is measured first
}

// SpawnRequest starts a command.
type SpawnRequest struct {
	Generation ID
	Command    driver.Command
}

// Spawned is a started command.
type Spawned struct {
	PID      int
	Channels Channels
}

// SignalRequest is kill(2).
type SignalRequest struct {
	Generation ID
	PID        int
	Signal     syscall.Signal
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
	Generation, Image ID
	Next              driver.ViewID
}

// CloneRequest builds a spare.
type CloneRequest struct {
	Image, Generation ID
	View              driver.ViewID
	Options           driver.RestoreOptions
}

// Cloned is a finished spare.
type Cloned struct {
	Channels Channels
	// Expires is the time on CLOCK_BOOTTIME, which counts a suspend too, at which it is too old. Zero is never.
	Expires time.Duration
}

// MoveRequest makes a cold image of an image, or the reverse.
type MoveRequest struct{ Image, Cold ID }
