// Package backend is the contract between the state manager and the places where sandboxes run.
//
// The state manager knows which sandboxes and checkpoints there are, and their names and ancestry. A backend has their
// contents. No state passes between two backends: what a microVM has made must never run outside one.
//
// Every method is safe for concurrent use. Paths of the host are absolute.
package backend

import (
	"context"
	"iter"
	"path/filepath"
	"syscall"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/proxy"
)

// What calls fail with once their sandbox has been rolled back or closed, or their store closed.
var (
	ErrRolledBack  = fault.New(fault.RolledBack, "the sandbox was rolled back during the call")
	ErrClosed      = fault.New(fault.SandboxClosed, "the sandbox has been closed")
	ErrStoreClosed = fault.New(fault.SandboxClosed, "the store has been closed")
)

// Backend runs sandboxes, and keeps their checkpoints.
type Backend interface {
	// Open starts a sandbox. network, which may be nil, takes the place of the options' own rules.
	Open(ctx context.Context, id string, options api.SandboxOptions, network *proxy.Proxy) (Sandbox, error)
	// Load reads an archive. admit places its checkpoint in the history, or gives nil if that has it already: Load then
	// gives nil too.
	Load(ctx context.Context, hostPath string, progress call.Progress, admit func(driver.Metadata) History) (Checkpoint, error)

	// List, Metadata, Persisted and Remove concern the persisted checkpoints. List leaves out the damaged ones.
	List() ([]driver.Metadata, error)
	// Named is the part of List that has a name.
	Named(name string) ([]driver.Metadata, error)
	Metadata(id string) (driver.Metadata, error)
	// Persisted stands for one. Its contents are not read until they are needed.
	Persisted(History) (Checkpoint, error)
	Remove(id string) error
	// Usage measures the persisted checkpoints, and what the given ones have on disk. The caller holds those.
	Usage(held []Checkpoint) (driver.Usage, error)
	// GC frees now what nothing needs on disk, and gives the bytes freed.
	GC(ctx context.Context) (int64, error)

	// CheckFork refuses the flags that it cannot serve.
	CheckFork(flags api.ForkFlags) error

	// SetBudget takes api.StoreOptions' Memory and NoSpares.
	SetBudget(memory int64, noSpares bool)
	// AwaitRoom returns once the budget allows another checkpoint.
	AwaitRoom(ctx context.Context) error
	// AddStats leaves the numbers of sandboxes and checkpoints alone.
	AddStats(*api.Stats)
	// Busy keeps background work out of a caller's way until done. An urgent call needs the processor all that time.
	Busy(urgent bool) (done func())
	// Settle returns once there is no background work, and no urgent call.
	Settle(ctx context.Context) error
	// Close comes after its sandboxes have been closed and its checkpoints released.
	Close() error
}

// Sandbox takes one call at a time of Checkpoint and the three rollbacks.
type Sandbox interface {
	api.Workload
	api.Handles
	Start(command string, options api.RunOptions) *call.Call[api.Started]
	UploadAs(hostPath, path, user string) *call.Call[api.Nothing]
	Download(path, hostPath string) *call.Call[api.Nothing]

	// Checkpoint saves its present state. One that is only forFork gets no spare, and is never evicted.
	Checkpoint(ctx context.Context, history History, forFork bool) (Checkpoint, error)
	Rollback(ctx context.Context, checkpoint Checkpoint) error
	// RollbackFiles takes the files alone, and leaves nothing running.
	RollbackFiles(ctx context.Context, checkpoint Checkpoint) error
	// RollbackAtOnce is Rollback if that has to wait for nothing. Otherwise it does nothing.
	RollbackAtOnce(checkpoint Checkpoint) (done bool, err error)
	// BeginDiff does not block. What it gives fails, rather than describe another state, if a rollback comes first.
	BeginDiff(scope api.Scope) Diff

	// Forward takes over a connection, and joins it to a port inside.
	Forward(conn proxy.Conn, port int)
	// Limits hold whichever checkpoint it goes to.
	Limits() driver.Limits
	// Footprint may come at any time, and waits for a checkpoint or a rollback.
	Footprint(ctx context.Context) (api.Footprint, error)
	// Close ends it and its calls. A second call does nothing.
	Close()
}

// Diff compares a workspace with a checkpoint's, or with its start if that is nil.
type Diff func(ctx context.Context, since Checkpoint) (api.Diff, error)

// Checkpoint is the contents of one. Hold it for each method that takes a context, and to pass it to another.
type Checkpoint interface {
	ID() string
	// Hold keeps it until Done, even if it is released meanwhile. It fails if it has been.
	Hold() error
	Done()
	// Release gives it up. A second call does nothing.
	Release()

	// Fork gives a sandbox for each id, or none.
	Fork(ctx context.Context, ids []string, flags api.ForkFlags) ([]Sandbox, error)
	// Open gives one sandbox, with the limits of the options. network is as for a Backend's.
	Open(ctx context.Context, id string, options api.SandboxOptions, network *proxy.Proxy, flags api.ForkFlags) (Sandbox, error)
	Diff(ctx context.Context, since Checkpoint) (api.Diff, error)

	// Lost reports that its contents have gone with whatever held them. It can only be released.
	Lost() bool
	Warm() bool
	Memory(ctx context.Context) (int64, error)
	Evict(ctx context.Context) error
	Persist(ctx context.Context, progress call.Progress) error
	Save(ctx context.Context, hostPath string, progress call.Progress) error
	// Pinned reports that what it has on disk would outlast the removal of its record by another program.
	Pinned() bool
}

// History is a checkpoint's place among the others, which changes as those are released and persisted.
type History interface {
	ID() string
	Metadata() driver.Metadata
	// Ancestors gives those that this program has, the nearest first.
	Ancestors() iter.Seq[Checkpoint]
}

// HostPath makes a path absolute and clean, since a backend does not share the caller's working directory.
func HostPath(path string) (string, error) {
	path, err := Absolute(path)
	return filepath.Clean(path), err
}

// Absolute leaves each ".." for the kernel, which follows a link first.
func Absolute(path string) (string, error) {
	if path == "" {
		return "", fault.New(fault.InvalidArgument, "the host path is empty")
	} else if filepath.IsAbs(path) {
		return path, nil
	}
	directory, err := syscall.Getwd() // os.Getwd would ask $PWD
	if err != nil {
		return "", fault.New(fault.OS, "finding %s: %w", path, err)
	}
	return directory + "/" + path, nil
}
