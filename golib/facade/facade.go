// Package facade joins a store's two kinds of sandbox, on this kernel and in microVMs, into one API.
//
// No state passes between them: what a guest has made must never run outside one.
package facade

import (
	"syscall"
	"time"

	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine"
	"deltabox/golib/engine/session"
	"deltabox/golib/fault"
	"deltabox/golib/microvm"
)

// Forker is a Sandbox or a Checkpoint.
type Forker interface {
	Fork(count int, reseed bool) *call.Call
}

// Sandbox is an *engine.Sandbox or a *microvm.Sandbox.
type Sandbox interface {
	Forker
	Run(session.Command) *call.Call
	Shell(string, session.Options) *call.Call
	RunCode(string, session.Options) *call.Call
	Start(session.Command) *call.Call
	Processes() *call.Call
	ReadFile(path string) *call.Call
	WriteFile(path string, data []byte) *call.Call
	ListFiles(path string) *call.Call
	FileExists(path string) *call.Call
	RemoveFile(path string) *call.Call
	Upload(host, path string) *call.Call
	Download(path, host string) *call.Call
	Checkpoint(name string) *call.Call
	Expose(port int) (int, error)
	Limits() driver.Limits
	Close()
	Closed() bool
}

// Checkpoint is an engine.Checkpoint or a *microvm.Checkpoint.
type Checkpoint interface {
	Forker
	ID() string
	Name() string
	Info() engine.Info
	Origin() (created int64, elsewhere bool)
	Memory() *call.Call
	Evict() *call.Call
	Persist() *call.Call
	Save(path string) *call.Call
	Remove() *call.Call
	Release()
	Released() bool
}

// Process is an *engine.Process or a *microvm.Process.
type Process interface {
	Wait(time.Duration) *call.Call
	Read(time.Duration) *call.Call
	Send(data []byte, closeInput bool) *call.Call
	Signal(syscall.Signal) *call.Call
	Forget()
}

func mismatch(checkpoint Checkpoint) *call.Call {
	where := "outside a microVM, and cannot be used inside one"
	if _, inside := checkpoint.(*microvm.Checkpoint); inside {
		where = "in a microVM, and cannot be used outside one"
	}
	return call.Finished(nil, fault.New(fault.HostUnsupported, "checkpoint %s was taken %s: fork it instead", checkpoint.ID(), where))
}

// Rollback goes to a checkpoint of the sandbox's own kind.
func Rollback(box Sandbox, target Checkpoint) *call.Call {
	switch box := box.(type) {
	case *engine.Sandbox:
		if target, fits := target.(engine.Checkpoint); fits {
			return box.Rollback(target)
		}
	case *microvm.Sandbox:
		if target, fits := target.(*microvm.Checkpoint); fits {
			return box.Rollback(target)
		}
	}
	return mismatch(target)
}

// Diff compares a Sandbox or a Checkpoint with a checkpoint of its own kind, or with its start if that is nil.
func Diff(of Forker, since Checkpoint) *call.Call {
	switch of := of.(type) {
	case interface {
		Diff(*engine.Checkpoint) *call.Call
	}:
		if since == nil {
			return of.Diff(nil)
		} else if since, fits := since.(engine.Checkpoint); fits {
			return of.Diff(&since)
		}
	case interface {
		Diff(*microvm.Checkpoint) *call.Call
	}:
		if earlier, fits := since.(*microvm.Checkpoint); fits || since == nil {
			return of.Diff(earlier)
		}
	}
	return mismatch(since)
}

// Fork gives, with isolate, a microVM to each fork.
func Fork(source Forker, count int, reseed, isolate bool) *call.Call {
	if !isolate {
		return source.Fork(count, reseed)
	}
	if source, can := source.(interface{ ForkIsolated(int, bool) *call.Call }); can {
		return source.ForkIsolated(count, reseed)
	}
	return call.Finished(nil, fault.New(fault.HostUnsupported,
		`only what runs in a microVM can be forked into one: make the sandbox with isolation="microvm"`))
}

// Parent is the nearest ancestor that has not been released, or nil.
func Parent(of Checkpoint) Checkpoint {
	switch of := of.(type) {
	case engine.Checkpoint:
		if parent, exists := of.Parent(); exists {
			return parent
		}
	case *microvm.Checkpoint:
		if parent := of.Parent(); parent != nil {
			return parent
		}
	}
	return nil
}
