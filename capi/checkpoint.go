package main

// #include "internal.h"
import "C"

import (
	"cmp"
	"context"
	"errors"

	"deltabox/golib/api/call"
	"deltabox/golib/facade"
)

//export dbgoCheckpoint
func dbgoCheckpoint(id C.db_sandbox_t, name *C.char) C.db_call_t {
	return onSandbox(id, &arguments{}, func(box facade.Sandbox) *call.Call { return box.Checkpoint(C.GoString(name)) })
}

//export dbgoRollback
func dbgoRollback(id C.db_sandbox_t, checkpoint C.db_checkpoint_t) C.db_call_t {
	target, err := checkpoints.Get(uint64(checkpoint))
	return onSandbox(id, &arguments{err: err}, func(box facade.Sandbox) *call.Call { return facade.Rollback(box, target) })
}

//export dbgoFork
func dbgoFork(id C.db_sandbox_t, count C.int, flags C.uint) C.db_call_t {
	var a arguments
	reseed, isolate := a.forkFlags(flags)
	return onSandbox(id, &a, func(box facade.Sandbox) *call.Call { return facade.Fork(box, int(count), reseed, isolate) })
}

//export dbgoCheckpointFork
func dbgoCheckpointFork(id C.db_checkpoint_t, count C.int, flags C.uint) C.db_call_t {
	var a arguments
	reseed, isolate := a.forkFlags(flags)
	return startOn(checkpoints, uint64(id), &a, func(source facade.Checkpoint) *call.Call {
		return facade.Fork(source, int(count), reseed, isolate)
	})
}

//export dbgoCheckpointDescribe
func dbgoCheckpointDescribe(id C.db_checkpoint_t, result **C.db_result) *C.db_error {
	return guard(func() error {
		checkpoint, err := checkpoints.Get(uint64(id))
		if err != nil {
			return err
		}
		if checkpoint.Released() {
			return errReleased
		}
		return deliver(checkpoint, result)
	})
}

//export dbgoCheckpointFind
func dbgoCheckpointFind(storeID C.db_store_t, sandboxID C.db_sandbox_t, idOrName *C.char, result **C.db_result) *C.db_error {
	return guard(func() error {
		var a arguments
		key := a.text("id_or_name", idOrName)
		store, err := stores.Get(uint64(storeID))
		var from facade.Sandbox
		if err == nil && sandboxID != 0 {
			from, err = sandboxes.Get(uint64(sandboxID))
		}
		if err = cmp.Or(err, a.err); err != nil {
			return err
		}
		found, err := store.Find(key, from)
		if err != nil {
			return err
		}
		return deliver(found, result)
	})
}

//export dbgoCheckpointPersist
func dbgoCheckpointPersist(id C.db_checkpoint_t) C.db_call_t {
	return startOn(checkpoints, uint64(id), &arguments{}, facade.Checkpoint.Persist)
}

//export dbgoCheckpointEvict
func dbgoCheckpointEvict(id C.db_checkpoint_t) C.db_call_t {
	return startOn(checkpoints, uint64(id), &arguments{}, facade.Checkpoint.Evict)
}

//export dbgoCheckpointMemory
func dbgoCheckpointMemory(id C.db_checkpoint_t) C.db_call_t {
	return startOn(checkpoints, uint64(id), &arguments{}, facade.Checkpoint.Memory)
}

//export dbgoCheckpointSave
func dbgoCheckpointSave(id C.db_checkpoint_t, hostName *C.char) C.db_call_t {
	var a arguments
	path := a.text("host_path", hostName)
	return startOn(checkpoints, uint64(id), &a, func(source facade.Checkpoint) *call.Call { return source.Save(path) })
}

//export dbgoRelease
func dbgoRelease(id C.db_checkpoint_t) *C.db_error {
	return guard(func() error { return checkpoints.Remove(uint64(id), facade.Checkpoint.Release) })
}

//export dbgoCheckpointRemove
func dbgoCheckpointRemove(id C.db_checkpoint_t) C.db_call_t {
	return start(func() (*call.Call, error) {
		checkpoint, err := checkpoints.Get(uint64(id))
		if errors.Is(err, errReleased) {
			return call.Finished(nil, nil), nil
		} else if err != nil {
			return nil, err
		}
		removal := checkpoint.Remove()
		return call.New(nil).Go(func(context.Context) (any, error) {
			if _, err := removal.Await(); err != nil {
				return nil, err
			}
			return nil, checkpoints.Remove(uint64(id), nil)
		}), nil
	})
}
