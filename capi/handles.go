package main

import (
	"deltabox/capi/handle"
	"deltabox/golib/api/call"
	"deltabox/golib/engine"
	"deltabox/golib/facade"
	"deltabox/golib/fault"
)

var (
	stores      = handle.NewTable[*facade.Store](1, "store", fault.New(fault.StaleHandle, "the store has been closed"))
	sandboxes   = handle.NewTable[facade.Sandbox](2, "sandbox", engine.ErrClosed)
	checkpoints = handle.NewTable[facade.Checkpoint](3, "checkpoint", errReleased)
	processes   = handle.NewTable[facade.Process](4, "process", fault.New(fault.StaleHandle, "the process handle has been freed"))
	calls       = handle.NewTable[*call.Call](5, "call", fault.New(fault.StaleHandle, "the call has ended or been freed"))

	errReleased = fault.New(fault.CheckpointNotFound, "the checkpoint has been released")
)
