package main

// #include "internal.h"
import "C"

import (
	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine"
	"deltabox/golib/facade"
)

func onSandbox(id C.db_sandbox_t, a *arguments, begin func(facade.Sandbox) *call.Call) C.db_call_t {
	return startOn(sandboxes, uint64(id), a, begin)
}

//export dbgoSandboxOpen
func dbgoSandboxOpen(id C.db_store_t, given *C.db_sandbox_options) C.db_call_t {
	var a arguments
	raw := widen(&a, given)
	base := C.GoString(raw.microvm_base)
	options := engine.Options{
		Workspace:     C.GoString(raw.workspace),
		Env:           a.texts("env", raw.env, raw.env_count),
		Python:        C.GoString(raw.python),
		HostPaths:     a.texts("host_paths", raw.host_paths, raw.host_path_count),
		Engine:        C.GoString(raw.engine),
		Network:       a.network(&raw),
		InstallPrefix: C.GoString(raw.install_prefix),
		Image:         C.GoString(raw.image),
		User:          C.GoString(raw.user),
		Limits:        driver.Limits{Memory: int64(raw.memory), PIDs: int64(raw.pids), Disk: int64(raw.disk)},
	}
	return startOn(stores, uint64(id), &a, func(store *facade.Store) *call.Call { return store.OpenSandbox(base, options) })
}

//export dbgoClose
func dbgoClose(id C.db_sandbox_t) C.db_call_t {
	return start(func() (*call.Call, error) {
		return call.Finished(nil, nil), sandboxes.Remove(uint64(id), facade.Sandbox.Close)
	})
}

//export dbgoRun
func dbgoRun(id C.db_sandbox_t, text *C.char, options *C.db_run_options) C.db_call_t {
	var a arguments
	command := a.command(text, options)
	return onSandbox(id, &a, func(box facade.Sandbox) *call.Call { return box.Run(command) })
}

//export dbgoShell
func dbgoShell(id C.db_sandbox_t, text *C.char, given *C.db_run_options) C.db_call_t {
	var a arguments
	command, options := a.text("command", text), a.consoleOptions(given)
	return onSandbox(id, &a, func(box facade.Sandbox) *call.Call { return box.Shell(command, options) })
}

//export dbgoRunCode
func dbgoRunCode(id C.db_sandbox_t, text *C.char, size C.size_t, given *C.db_run_options) C.db_call_t {
	var a arguments
	source, options := string(a.borrow("source", text, size)), a.consoleOptions(given)
	return onSandbox(id, &a, func(box facade.Sandbox) *call.Call { return box.RunCode(source, options) })
}

//export dbgoProcesses
func dbgoProcesses(id C.db_sandbox_t) C.db_call_t {
	return onSandbox(id, &arguments{}, facade.Sandbox.Processes)
}

//export dbgoLimit
func dbgoLimit(id C.db_sandbox_t, which C.int, value *C.int64_t) *C.db_error {
	return guard(func() error {
		if value == nil {
			return errNoResult
		}
		box, err := sandboxes.Get(uint64(id))
		if err != nil {
			return err
		}
		all := box.Limits()
		limit, known := map[C.int]int64{C.DB_LIMIT_MEMORY: all.Memory, C.DB_LIMIT_PIDS: all.PIDs, C.DB_LIMIT_DISK: all.Disk}[which]
		if !known {
			var a arguments
			a.reject("which is no DB_LIMIT_")
			return a.err
		}
		*value = C.int64_t(limit)
		return nil
	})
}
