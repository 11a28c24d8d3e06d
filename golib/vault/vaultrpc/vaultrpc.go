// Package vaultrpc is the vault driver's calls from the engine to the helper.
package vaultrpc

import (
	"deltabox/golib/driver"
	"deltabox/golib/files/filesrpc"
	processes "deltabox/golib/procs/procsrpc"
	"deltabox/golib/vault/blocks"
	"deltabox/golib/wire"
)

// ID names a stored checkpoint, stored processes or a job. The engine chooses it.
type ID = processes.ID

// The calls.
const (
	Put     wire.Method[PutRequest, blocks.Ref]    = "vault.put"
	Get     wire.Method[GetRequest, blocks.Ref]    = "vault.get"
	Load    wire.Method[ArchiveRequest, Loaded]    = "vault.load"
	Save    wire.Method[ArchiveRequest, wire.None] = "vault.save"
	Persist wire.Method[PersistRequest, wire.None] = "vault.persist"
	Release wire.Method[ID, wire.None]             = "vault.release"

	// Pins gives a descriptor that keeps the helper's pins in force if it dies, until the next helper can Adopt them.
	Pins  wire.Method[wire.None, wire.None]    = "vault.pins"
	Adopt wire.Method[AdoptRequest, wire.None] = "vault.adopt"

	// These three, in order, open a stored checkpoint.
	Inspect         wire.Method[ID, Outline]                       = "vault.inspect"
	UnpackFiles     wire.Method[UnpackFilesRequest, []int]         = "vault.unpack-files"
	UnpackProcesses wire.Method[UnpackProcessesRequest, wire.None] = "vault.unpack-processes"
	// RoomToUnpack measures what UnpackFiles would make.
	RoomToUnpack wire.Method[UnpackFilesRequest, driver.Need] = "vault.room-to-unpack"

	List       wire.Method[wire.None, []driver.Metadata] = "vault.list"
	Named      wire.Method[string, []driver.Metadata]    = "vault.named"
	Metadata   wire.Method[string, driver.Metadata]      = "vault.metadata"
	Remove     wire.Method[string, wire.None]            = "vault.remove"
	GC         wire.Method[wire.None, int64]             = "vault.gc"
	Usage      wire.Method[map[string]ID, driver.Usage]  = "vault.usage"
	IndexBytes wire.Method[wire.None, int64]             = "vault.index-bytes"
	Settle     wire.Method[wire.None, wire.None]         = "vault.settle"

	// A job is a long call that can be watched and cancelled. Ending it cancels it if it still runs.
	BeginJob wire.Method[ID, wire.None] = "job.begin"
	EndJob   wire.Method[ID, wire.None] = "job.end"
	Progress wire.Method[ID, Moved]     = "job.progress"
)

// Moved is a job's progress, in bytes.
type Moved struct{ Done, Total int64 }

// PutRequest makes a stored checkpoint.
type PutRequest struct {
	Job, Stored, Processes ID
	Metadata               driver.Metadata
	Files                  filesrpc.Saved
	State                  []byte
}

// GetRequest makes a stored checkpoint of a persisted checkpoint.
type GetRequest struct {
	Stored     ID
	Checkpoint string
}

// ArchiveRequest moves a stored checkpoint to or from a file.
type ArchiveRequest struct {
	Job, Stored ID
	HostPath    string
}

// Loaded is the checkpoint that an archive held.
type Loaded struct {
	Root     blocks.Ref
	Metadata driver.Metadata
}

// AdoptRequest makes a stored checkpoint of one that a dead helper had.
type AdoptRequest struct {
	Stored ID
	Root   blocks.Ref
}

// PersistRequest gives a stored checkpoint a record.
type PersistRequest struct {
	Stored   ID
	Metadata driver.Metadata
}

// Outline is what the engine needs to open a stored checkpoint.
type Outline struct {
	Files filesrpc.Saved
	State []byte
}

// UnpackFilesRequest makes a stored checkpoint's directories.
type UnpackFilesRequest struct {
	Job, Stored ID
	Files       filesrpc.Saved
	Home        string
}

// UnpackProcessesRequest makes a stored checkpoint's processes readable.
type UnpackProcessesRequest struct {
	Stored, Processes ID
	View              driver.ViewID
}
