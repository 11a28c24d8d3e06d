package main

// #include "internal.h"
import "C"

import (
	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/facade"
)

// since gives nil for the handle 0.
func (a *arguments) since(id C.db_checkpoint_t) facade.Checkpoint {
	if id == 0 {
		return nil
	}
	checkpoint, err := checkpoints.Get(uint64(id))
	a.err = err
	return checkpoint
}

//export dbgoDiff
func dbgoDiff(id C.db_sandbox_t, sinceID C.db_checkpoint_t) C.db_call_t {
	var a arguments
	since := a.since(sinceID)
	return onSandbox(id, &a, func(box facade.Sandbox) *call.Call { return facade.Diff(box, since) })
}

//export dbgoCheckpointDiff
func dbgoCheckpointDiff(id, sinceID C.db_checkpoint_t) C.db_call_t {
	var a arguments
	since := a.since(sinceID)
	return startOn(checkpoints, uint64(id), &a, func(checkpoint facade.Checkpoint) *call.Call { return facade.Diff(checkpoint, since) })
}

func (b *builder) change(change driver.Change) C.db_change {
	return C.db_change{
		path:     keep(b, change.Path),
		old_mode: C.uint(change.Old.Mode), old_data: keep(b, change.Old.Data),
		new_mode: C.uint(change.New.Mode), new_data: keep(b, change.New.Data),
	}
}
