package main

// #include "internal.h"
import "C"

import (
	"context"
	"errors"

	"deltabox/capi/handle"
	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/engine"
	"deltabox/golib/engine/backend"
	"deltabox/golib/fault"
)

var (
	storeHandles      = handle.NewTable[api.Store](1, "store", fault.New(fault.StaleHandle, "the store has been closed"))
	sandboxHandles    = handle.NewTable[api.Sandbox](2, "sandbox", backend.ErrClosed)
	checkpointHandles = handle.NewTable[api.Checkpoint](3, "checkpoint", engine.ErrReleased)
	processHandles    = handle.NewTable[api.Process](4, "process", fault.New(fault.StaleHandle, "the process handle has been freed"))
	callHandles       = handle.NewTable[pending](5, "call", fault.New(fault.StaleHandle, "the call has ended or been freed"))
)

// These are the functions that free a handle, and that may therefore be given one that has been freed.

// closing frees a handle, and gives the call that closes its value.
func closing[T comparable](name string, table *handle.Table[T], id C.uint64_t, end func(T) *call.Call[api.Nothing]) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		ending := call.Finished(api.Nothing{}, nil)
		a.err = table.Remove(uint64(id), func(value T) {
			a.beginStep(name, value)
			ending = end(value)
		})
		return ending
	})
}

// then gives a call that ends with the outcome of next, which gets the error of first.
func then(first *call.Call[api.Nothing], next func(error) error) *call.Call[api.Nothing] {
	return call.Go(nil, func(context.Context, call.Progress) (api.Nothing, error) {
		nothing, err := first.Await()
		return nothing, next(err)
	})
}

//export dbgoStoreClose
func dbgoStoreClose(id C.db_store_t) C.db_call_t {
	return closing("store_close", storeHandles, id, func(store api.Store) *call.Call[api.Nothing] {
		return then(store.Close(), func(err error) error {
			sandboxHandles.RemoveIf(api.Sandbox.Closed)
			checkpointHandles.RemoveIf(api.Checkpoint.Released)
			return err
		})
	})
}

//export dbgoSandboxClose
func dbgoSandboxClose(id C.db_sandbox_t) C.db_call_t {
	return closing("close", sandboxHandles, id, api.Sandbox.Close)
}

//export dbgoProcessFree
func dbgoProcessFree(id C.db_process_t) {
	C.db_error_free(guard(func() error { return processHandles.Remove(uint64(id), api.Process.Free) }))
}

//export dbgoCheckpointRelease
func dbgoCheckpointRelease(id C.db_checkpoint_t) *C.db_error {
	return guard(func() (err error) {
		stale := checkpointHandles.Remove(uint64(id), func(checkpoint api.Checkpoint) { err = checkpoint.Release() })
		return errors.Join(stale, err)
	})
}

//export dbgoCheckpointRemove
func dbgoCheckpointRemove(id C.db_checkpoint_t) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		checkpoint, err := checkpointHandles.Get(uint64(id))
		if errors.Is(err, engine.ErrReleased) {
			return call.Finished(api.Nothing{}, nil)
		} else if err != nil {
			return call.Failed[api.Nothing](err)
		}
		a.beginStep("checkpoint_remove", checkpoint)
		return then(checkpoint.Remove(), func(err error) error {
			if err != nil {
				return err
			}
			return checkpointHandles.Remove(uint64(id), nil)
		})
	})
}
