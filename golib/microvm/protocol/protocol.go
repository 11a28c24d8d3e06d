// Package protocol is what the host and a microVM's agent say to each other. Both come from one build.
//
// A connection starts with a Hello and its Reply, and then carries a link. Each call is a stream of that link:
// a Request, and Replies until one is Done. Ending the stream cancels the call, and resetting it abandons it.
// A stream that the guest opens is a connection to the proxy. The host chooses every name: the guest makes up none.
package protocol

import (
	"time"

	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine"
	"deltabox/golib/engine/session"
	"deltabox/golib/fault"
)

const (
	// Port is the agent's, on vsock.
	Port = 1024
	// MaxProxied is how many connections to the proxy an agent makes at once.
	MaxProxied = 256
)

// Hello starts a connection.
type Hello struct {
	// Resume goes on with the parked link. Otherwise the agent ends its sandboxes, and all checkpoints but Keep.
	Resume bool
	Keep   []string

	Entropy []byte
	Budget  Budget
}

// Budget is as in engine.StoreOptions.
type Budget struct {
	Memory   int64
	NoSpares bool
}

// Op is what a Request asks for.
type Op int

// Each is the engine's call of that name, with the arguments of a Request that it needs.
const (
	Open Op = iota + 1 // a parcel follows if there is a workspace
	Close
	Run
	Shell
	RunCode
	Processes
	Start
	Dial // it has no reply: the stream is the connection
	ReadFile
	WriteFile
	ListFiles
	FileExists
	RemoveFile
	Upload   // a parcel follows
	Download // it answers with one
	Wait
	ReadOutput
	Send
	Signal
	Forget // with Flag, it is killed
	Checkpoint
	Rollback
	Fork // of Sandbox, or else of Checkpoint
	Diff // the same
	Warm
	Memory
	Evict
	Release
	Save // it answers with an archive
	Load // one follows
	Stats
	Settle
	SetBudget
	SetClock // to Number, in nanoseconds since the Unix epoch
)

// Request is a call. Sandbox, Checkpoint and Process name what it acts on, or what it makes.
type Request struct {
	Op         Op
	Sandbox    uint64           `cbor:",omitempty"`
	Checkpoint string           `cbor:",omitempty"`
	Process    uint64           `cbor:",omitempty"`
	Since      string           `cbor:",omitempty"`
	Forks      []uint64         `cbor:",omitempty"`
	Setup      *Setup           `cbor:",omitempty"`
	Budget     *Budget          `cbor:",omitempty"`
	Command    *session.Command `cbor:",omitempty"`
	Path       string           `cbor:",omitempty"`
	HostPath   string           `cbor:",omitempty"` // only for messages
	Data       []byte           `cbor:",omitempty"`
	Timeout    time.Duration    `cbor:",omitempty"`
	Number     int              `cbor:",omitempty"` // a port or a signal
	Flag       bool             `cbor:",omitempty"` // reseed, or close the input
}

// Setup is engine.Options, less the rules and keys of the network, which never enter the guest.
type Setup struct {
	Workspace, Python, InstallPrefix, Image, User, Engine string
	Env, HostPaths                                        []string
	Limits                                                driver.Limits
	// ProxyEnv is empty if there is no network.
	ProxyEnv []string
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

// Reply is output, progress, the start of a parcel or an archive, or the end.
type Reply struct {
	Piece    *call.Piece `cbor:",omitempty"`
	Progress *[2]int64   `cbor:",omitempty"`
	Payload  bool        `cbor:",omitempty"`

	Done      bool                  `cbor:",omitempty"`
	Error     *Failure              `cbor:",omitempty"`
	Result    *session.Result       `cbor:",omitempty"`
	Processes []session.ProcessInfo `cbor:",omitempty"`
	Changes   []driver.Change       `cbor:",omitempty"`
	Stats     *engine.Stats         `cbor:",omitempty"`
	Names     []string              `cbor:",omitempty"`
	Data      []byte                `cbor:",omitempty"`
	Number    int64                 `cbor:",omitempty"`
	Flag      bool                  `cbor:",omitempty"`
}
