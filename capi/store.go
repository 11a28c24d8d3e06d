package main

// #include <stdlib.h>
// #include "internal.h"
import "C"

import (
	"context"
	"path/filepath"
	"unsafe"

	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine"
	"deltabox/golib/facade"
	"deltabox/golib/store"
)

var openStores facade.Stores

func getenv(name string) string {
	key := C.CString(name)
	defer C.free(unsafe.Pointer(key))
	return C.GoString(C.getenv(key))
}

//export dbgoStoreOpen
func dbgoStoreOpen(given *C.db_store_options) C.db_call_t {
	return start(func() (*call.Call, error) {
		var a arguments
		options := widen(&a, given)
		if options.memory < C.DB_NO_MEMORY {
			a.reject("memory is negative")
		}
		if a.err != nil {
			return nil, a.err
		}
		helper := C.GoString(options.helper)
		if helper == "" {
			helper = filepath.Join(filepath.Dir(C.GoString(C.dbc_library_path())), "deltabox-helper")
		}
		helper, err := filepath.Abs(helper)
		if err != nil {
			return nil, err
		}
		return openStores.Open(engine.StoreOptions{
			Path:        C.GoString(options.path),
			Getenv:      getenv,
			Memory:      int64(options.memory),
			NoSpares:    options.no_spares != 0,
			OpenDrivers: func(path string) (driver.Drivers, error) { return store.Open(path, helper, getenv) },
		}, filepath.Join(filepath.Dir(helper), "deltabox-vm")), nil
	})
}

//export dbgoStoreClose
func dbgoStoreClose(id C.db_store_t) C.db_call_t {
	return start(func() (*call.Call, error) {
		closing := call.Finished(nil, nil)
		err := stores.Remove(uint64(id), func(store *facade.Store) {
			closing = call.New(nil).Go(func(context.Context) (any, error) {
				err := store.Close()
				sandboxes.RemoveIf(facade.Sandbox.Closed)
				checkpoints.RemoveIf(facade.Checkpoint.Released)
				return nil, err
			})
		})
		return closing, err
	})
}

//export dbgoStoreSettle
func dbgoStoreSettle(id C.db_store_t) C.db_call_t {
	return startOn(stores, uint64(id), &arguments{}, (*facade.Store).Settle)
}

//export dbgoStoreStats
func dbgoStoreStats(id C.db_store_t, out *C.db_stats) *C.db_error {
	return guard(func() error {
		if out == nil {
			return errNoResult
		}
		store, err := stores.Get(uint64(id))
		if err != nil {
			return err
		}
		stats := store.Stats()
		filled := C.db_stats{
			size:      out.size,
			sandboxes: C.int64_t(stats.Sandboxes), checkpoints: C.int64_t(stats.Checkpoints),
			memory_budget: C.int64_t(stats.MemoryBudget), warm: C.int64_t(stats.Warm), warm_bytes: C.int64_t(stats.WarmBytes),
			evictions: C.int64_t(stats.Evictions), cold_restores: C.int64_t(stats.ColdRestores),
			lightweight: C.int64_t(stats.Lightweight),
			spares:      C.int64_t(stats.Spares), spare_bytes: C.int64_t(stats.Bytes),
			spare_hits: C.int64_t(stats.Hits), spare_misses: C.int64_t(stats.Misses),
			cold_bytes: C.int64_t(stats.ColdBytes),
		}
		var a arguments
		copy(a.sized(unsafe.Pointer(out)), bytesOf(&filled))
		return a.err
	})
}

//export dbgoStoreCheckpoints
func dbgoStoreCheckpoints(id C.db_store_t, result **C.db_result) *C.db_error {
	return guard(func() error {
		store, err := stores.Get(uint64(id))
		if err != nil {
			return err
		}
		all, err := store.Checkpoints()
		if err != nil {
			return err
		}
		return deliver(all, result)
	})
}

//export dbgoStoreGC
func dbgoStoreGC(id C.db_store_t) C.db_call_t {
	return startOn(stores, uint64(id), &arguments{}, (*facade.Store).Collect)
}

//export dbgoStoreUsage
func dbgoStoreUsage(id C.db_store_t) C.db_call_t {
	return startOn(stores, uint64(id), &arguments{}, (*facade.Store).Usage)
}

//export dbgoStoreRemoveDamaged
func dbgoStoreRemoveDamaged(id C.db_store_t, record *C.char) C.db_call_t {
	var a arguments
	key := a.text("id", record)
	return startOn(stores, uint64(id), &a, func(store *facade.Store) *call.Call { return store.RemoveDamaged(key) })
}

//export dbgoStoreLoad
func dbgoStoreLoad(id C.db_store_t, hostName *C.char) C.db_call_t {
	var a arguments
	path := a.text("host_path", hostName)
	return startOn(stores, uint64(id), &a, func(store *facade.Store) *call.Call { return store.Load(path) })
}
