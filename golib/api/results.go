package api

import (
	"reflect"
	"time"
)

// ResultOrder is the order of db_result's fields in C. Add a new one at the end.
const ResultOrder = `done out err exit_code timed_out truncated text error_name error_value error_traceback displays
	store sandboxes checkpoints checkpoint parent id name created_ns persisted warm bytes sizes damaged process pid running
	processes data names exists changes exceeded sandbox_ids images checks records log_waiting fresh forms renames status image_configs
	live_sandboxes silent_programs
	healthchecks`

// Nothing is the result of a call that only ends.
//
//c:db_result
type Nothing struct{}

// Result is what running something gives.
//
//c:db_result
type Result struct {
	Stdout    []byte `c:"out"` // standard output; a piece may end inside a UTF-8 sequence
	Stderr    []byte `c:"err"` // standard error
	ExitCode  int    // minus the signal's number, if one killed it
	TimedOut  bool
	Truncated bool   // output passed max_output: its start and its end are kept
	Running   bool   // a background process has not ended, or code has not stopped after its timeout
	Exceeded  Limit  // a DB_LIMIT_ that the sandbox ran into during the call, or 0
	Text      []byte `c:",optional"` // the repr of the last expression
	Error     *ExecutionError
	Displays  []Display
}

// ExecutionError is what ended a piece of code.
type ExecutionError struct {
	Name      string // the exception that ended the code; "InterpreterDied" if the process ended
	Value     string
	Traceback string
}

// Display is one format of one displayed object. Pictures are raw bytes, JSON is serialised, the rest is UTF-8.
//
//c:db_display
type Display struct {
	Object  int  // counts from 0; the formats of one object are adjacent
	IsValue bool // the object is the last expression's value
	MIME    string
	Data    []byte
}

// Started is a new background process.
//
//c:db_result
type Started struct {
	Process Process
	PID     int
	Running bool
}

// Discard kills a process whose handle nobody collected.
func (s Started) Discard() { s.Process.Discard() }

// Processes are in order of PID.
//
//c:db_result
type Processes struct{ Processes []ProcessInfo }

// ProcessInfo is a running process, with the numbers that it has inside.
//
//c:db_process_info
type ProcessInfo struct {
	PID     int
	Parent  int    `c:"ppid"`
	Command string // the arguments, joined by spaces
}

// OpenedStore is a store and its path.
//
//c:db_result
type OpenedStore struct {
	Store Store
	Path  string `c:"name"`
}

// Sandboxes are new ones.
//
//c:db_result
type Sandboxes struct {
	Sandboxes []Sandbox
	IDs       []string `c:"sandbox_ids"` // of the sandboxes, as the log has them
}

// Discard closes sandboxes that nobody collected.
func (s Sandboxes) Discard() {
	for _, box := range s.Sandboxes {
		box.Close()
	}
}

// Checkpoints are a store's.
//
//c:db_result
type Checkpoints struct{ Checkpoints []Checkpoint }

// CheckpointInfo describes a checkpoint.
//
//c:db_result
type CheckpointInfo struct {
	Checkpoint Checkpoint
	Parent     Checkpoint // its nearest ancestor that has not been released
	ID         string
	Name       string    `c:",optional"`
	Created    time.Time // since the Unix epoch
	Persisted  bool
	Warm       bool // it is in memory, so restoring it reads nothing from disk
	Fresh      bool // this call has made or loaded it
}

// Discard releases a checkpoint that was loaded for nobody.
func (c CheckpointInfo) Discard() {
	if c.Fresh {
		_ = c.Checkpoint.Release()
	}
}

// NewCheckpoint describes one that was taken for the caller.
//
//c:db_result
type NewCheckpoint CheckpointInfo

// Discard releases a checkpoint that nobody collected.
func (c NewCheckpoint) Discard() { _ = c.Checkpoint.Release() }

// Usage is what a store takes of the disk.
//
//c:db_result
type Usage struct {
	Bytes   int64
	Sizes   []Size
	Damaged []Damage
}

// Size is what one checkpoint takes on disk.
//
//c:db_size
type Size struct {
	ID       string
	Bytes    int64 // all that it needs
	OwnBytes int64 // what no other checkpoint needs
}

// Damage is a persisted checkpoint whose record cannot be read.
//
//c:db_damage
type Damage struct{ ID, Reason string }

// Stats are the counters of a store, in this program.
//
//c:db_stats sized
type Stats struct {
	Sandboxes    int64
	Checkpoints  int64
	MemoryBudget int64 // for warm_bytes, cold_bytes and spare_bytes together
	Warm         int64 // checkpoints that are in memory
	WarmBytes    int64
	Evictions    int64
	ColdRestores int64 // checkpoints that were read back from disk
	Lightweight  int64 // checkpoints that found nothing changed, and share the one before
	Spares       int64
	SpareBytes   int64
	SpareHits    int64 // rollbacks and forks of a checkpoint that found a spare
	SpareMisses  int64
	ColdBytes    int64 // the memory that keeps track of what is on disk
}

// Add sums each counter.
func (s *Stats) Add(other Stats) {
	sums, counts := reflect.ValueOf(s).Elem(), reflect.ValueOf(other)
	for i := range sums.NumField() {
		sums.Field(i).SetInt(sums.Field(i).Int() + counts.Field(i).Int())
	}
}

// Checks are what a probe has tried.
//
//c:db_result
type Checks struct{ Checks []Check }

// Check is one thing that a probe has tried.
//
//c:db_check
type Check struct {
	Name  string
	Error string `c:",optional"` // why it failed, if it did
}

// Log is the records that were waiting.
//
//c:db_result
type Log struct{ Records []LogRecord }

// LogRecord is one line of the log.
//
//c:db_log_record
type LogRecord struct {
	Time      time.Time // since the Unix epoch
	Level     LogLevel
	Program   string // "engine", "helper" or "monitor"
	SandboxID string `c:",optional"`
	Message   string // with its attributes, as name=value
	TookNS    int64  // the time of a step, or 0
}

// Data is the bytes of a file or a patch.
//
//c:db_result
type Data struct{ Data []byte }

// Names are those in a directory.
//
//c:db_result
type Names struct{ Names []string }

// Exists is whether a file does.
//
//c:db_result
type Exists struct{ Exists bool }

// Status is a file's.
//
//c:db_result
type Status struct{ Status FileStatus }

// FileStatus is what stat(2) gives to a program inside.
//
//c:db_file_status
type FileStatus struct {
	Mode          uint32
	UID           uint32
	GID           uint32
	Inode         uint64
	Device        uint64
	Links         uint64
	SpecialDevice uint64 // the device that the file is, if it is one
	Size          int64
	BlockSize     int64
	Blocks        int64 // of 512 bytes
	Accessed      Timespec
	Modified      Timespec
	Changed       Timespec
}

// Timespec is a time since the Unix epoch.
//
//c:db_timespec
type Timespec struct{ Sec, Nsec int64 }

// Bytes is an amount of memory or disk.
//
//c:db_result
type Bytes struct{ Bytes int64 }

// ID is an image's.
//
//c:db_result
type ID struct{ ID string }

// Name is a base's, or a path.
//
//c:db_result
type Name struct{ Name string }
