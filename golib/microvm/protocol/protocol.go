// Package protocol is what the host and a microVM's agent say to each other. Both come from one build.
//
// A connection starts with a Hello and its Reply, and then carries a link. Each call is a stream of that link:
// a Request and its arguments, then Replies until one is Done, and then the result unless that one has an error.
// Ending the stream cancels the call, and resetting it abandons it.
// A stream that the guest opens is a connection to the proxy. The host chooses every name: the guest makes up none.
package protocol

import (
	"time"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/fault"
	"deltabox/golib/proxy"
)

// Port is the agent's, on vsock.
const Port = 1024

// Hello starts a connection.
type Hello struct {
	// Resume goes on with the parked link. Otherwise the agent ends its sandboxes, and all checkpoints but Keep.
	Resume bool
	Keep   []string

	Entropy []byte
	Budget  Budget
}

// Budget is as in api.StoreOptions.
type Budget struct {
	Memory   int64
	NoSpares bool
}

// Request begins a call.
type Request struct {
	Method string
	// Subject is the id of the sandbox, checkpoint or process that the call acts on.
	Subject string `cbor:",omitempty"`
}

// Method names one call and its types. Those of api.Workload are generated.
type Method[Arguments, Result any] string

type none = api.Nothing

// Each is the call of that name in package backend or api.
const (
	Stats     Method[none, api.Stats] = "Stats"
	Settle    Method[none, none]      = "Settle"
	SetBudget Method[Budget, none]    = "SetBudget"
	SetClock  Method[int64, none]     = "SetClock" // in nanoseconds since the Unix epoch

	Open          Method[OpenArguments, none]       = "Open" // a tree follows if there is a workspace
	Close         Method[none, none]                = "Close"
	Start         Method[StartArguments, int]       = "Start"    // it gives the PID
	Dial          Method[int, none]                 = "Dial"     // it has no reply: the stream is the connection to that port
	Upload        Method[Paths, none]               = "Upload"   // a tree follows
	Download      Method[Paths, none]               = "Download" // it answers with one
	Checkpoint    Method[CheckpointArguments, none] = "Checkpoint"
	Rollback      Method[string, none]              = "Rollback"
	RollbackFiles Method[string, none]              = "RollbackFiles"
	Diff          Method[string, api.Diff]          = "Diff"

	RawDiff   Method[RawDiffArguments, api.Diff] = "RawDiff"
	Footprint Method[none, api.Footprint]        = "Footprint"

	Wait       Method[time.Duration, api.Result] = "Wait"
	ReadOutput Method[time.Duration, api.Result] = "ReadOutput"
	Send       Method[SendArguments, none]       = "Send"
	Kill       Method[int, none]                 = "Kill"
	Resize     Method[[2]int, none]              = "Resize" // rows and columns
	Free       Method[bool, none]                = "Free"   // with true, it is killed

	Fork           Method[ForkArguments, none] = "Fork"
	CheckpointDiff Method[string, api.Diff]    = "CheckpointDiff"
	Warm           Method[none, bool]          = "Warm"
	Memory         Method[none, int64]         = "Memory"
	Evict          Method[none, none]          = "Evict"
	Release        Method[none, none]          = "Release"
	Save           Method[Paths, none]         = "Save" // it answers with an archive
	Load           Method[Paths, none]         = "Load" // one follows
)

// OpenArguments lack the rules and keys of the network, which never enter the guest.
type OpenArguments struct {
	Options api.SandboxOptions
	// ProxyEnv is empty if there is no network.
	ProxyEnv []string
	Loopback proxy.Loopback
	// From is the checkpoint to begin in, if any, and Flags are that fork's.
	From  string
	Flags api.ForkFlags
}

// StartArguments name the new process.
type StartArguments struct {
	ID, Command string
	Options     api.RunOptions
}

// Paths are a transfer's. The host's is only for messages.
type Paths struct {
	Host, Inside string
	User         string // who gets an upload
}

// CheckpointArguments name the new checkpoint and its parent, which may be empty or in another machine.
type CheckpointArguments struct {
	ID, Parent string
	ForFork    bool
}

// RawDiffArguments name the earlier checkpoint, which may be empty, and where to look.
type RawDiffArguments struct {
	Since string
	Paths []string
}

// SendArguments are input for a process.
type SendArguments struct {
	Data       []byte
	CloseInput bool
}

// ForkArguments name the new sandboxes.
type ForkArguments struct {
	IDs   []string
	Flags api.ForkFlags
}

// Failure is a fault.Error. CBOR has no type for its errno.
type Failure struct {
	Code    fault.Code
	Message string
	Errno   uint8
}

// Failed is the last reply of a call that has.
func Failed(err error) Reply {
	flat := fault.From(err)
	return Reply{Done: true, Error: &Failure{flat.Code, flat.Message, uint8(flat.Errno)}}
}

// Reply is output, progress, the start of a tree or an archive, or the end.
type Reply struct {
	Piece    *call.Piece `cbor:",omitempty"`
	Progress *[2]int64   `cbor:",omitempty"`
	Payload  bool        `cbor:",omitempty"`
	Done     bool        `cbor:",omitempty"`
	Error    *Failure    `cbor:",omitempty"`
}
