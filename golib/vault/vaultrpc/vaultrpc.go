// Package vaultrpc is the vault driver's calls from the engine to the helper.
package vaultrpc

import (
	"deltabox/golib/driver"
	"deltabox/golib/files/filesrpc"
	processes "deltabox/golib/procs/procsrpc"
	"deltabox/golib/wire"
)

// ID names an entry, a cold image or a job. The engine chooses it.
type ID = processes.ID

// The calls.
const (
	Put     wire.Method[PutRequest, wire.None]           = "entry.put"
	Get     wire.Method[GetRequest, wire.None]           = "entry.get"
	Import  wire.Method[ArchiveRequest, driver.Metadata] = "entry.import"
	Export  wire.Method[ArchiveRequest, wire.None]       = "entry.export"
	Persist wire.Method[PersistRequest, wire.None]       = "entry.persist"
	Release wire.Method[ID, wire.None]                   = "entry.release"

	// These three, in order, open an entry.
	Inspect     wire.Method[ID, Outline]                   = "entry.inspect"
	UnpackFiles wire.Method[UnpackFilesRequest, []int]     = "entry.unpack-files"
	UnpackImage wire.Method[UnpackImageRequest, wire.None] = "entry.unpack-image"

	Labels     wire.Method[wire.None, []driver.Metadata] = "vault.labels"
	Label      wire.Method[string, driver.Metadata]      = "vault.label"
	Remove     wire.Method[string, wire.None]            = "vault.remove"
	Collect    wire.Method[wire.None, int64]             = "vault.collect"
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

// PutRequest makes an entry.
type PutRequest struct {
	Job, Entry, Image ID
	Label             driver.Metadata
	Files             filesrpc.Saved
	State             []byte
}

// GetRequest makes an entry of a persisted checkpoint.
type GetRequest struct {
	Entry      ID
	Checkpoint string
}

// ArchiveRequest moves an entry to or from a file.
type ArchiveRequest struct {
	Job, Entry ID
	HostPath   string
}

// PersistRequest gives an entry a record.
type PersistRequest struct {
	Entry ID
	Label driver.Metadata
}

// Outline is what the engine needs to open an entry.
type Outline struct {
	Files filesrpc.Saved
	State []byte
}

// UnpackFilesRequest makes an entry's directories.
type UnpackFilesRequest struct {
	Job, Entry ID
	Files      filesrpc.Saved
	Home       string
}

// UnpackImageRequest makes an entry's cold image.
type UnpackImageRequest struct {
	Entry, Image ID
	View         driver.ViewID
}
