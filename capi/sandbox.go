package main

// #include "internal.h"
import "C"

import (
	"deltabox/golib/engine"
	"deltabox/golib/engine/call"
)

func onSandbox(id C.db_sandbox_t, a *arguments, begin func(*engine.Sandbox) *call.Call) C.db_call_t {
	return startOn(sandboxes, uint64(id), a, begin)
}

//export dbgoSandboxOpen
func dbgoSandboxOpen(id C.db_store_t, given *C.db_sandbox_options) C.db_call_t {
	var a arguments
	raw := widen(&a, given)
	options := engine.Options{
		Workspace: C.GoString(raw.workspace),
		Env:       a.texts("env", raw.env, raw.env_count),
		Python:    C.GoString(raw.python),
		HostPaths: a.texts("host_paths", raw.host_paths, raw.host_path_count),
		Engine:    C.GoString(raw.engine),
		Network:   a.network(&raw),
	}
	return startOn(stores, uint64(id), &a, func(store *engine.Store) *call.Call { return store.OpenSandbox(options) })
}

//export dbgoClose
func dbgoClose(id C.db_sandbox_t) C.db_call_t {
	return start(func() (*call.Call, error) {
		return call.Finished(nil, nil), sandboxes.Remove(uint64(id), (*engine.Sandbox).Close)
	})
}

//export dbgoRun
func dbgoRun(id C.db_sandbox_t, text *C.char, options *C.db_run_options) C.db_call_t {
	var a arguments
	command := a.command(text, options)
	return onSandbox(id, &a, func(box *engine.Sandbox) *call.Call { return box.Run(command) })
}

//export dbgoShell
func dbgoShell(id C.db_sandbox_t, text *C.char, given *C.db_run_options) C.db_call_t {
	var a arguments
	command, options := a.text("command", text), a.consoleOptions(given)
	return onSandbox(id, &a, func(box *engine.Sandbox) *call.Call { return box.Shell(command, options) })
}

//export dbgoRunCode
func dbgoRunCode(id C.db_sandbox_t, text *C.char, size C.size_t, given *C.db_run_options) C.db_call_t {
	var a arguments
	source, options := string(a.borrow("source", text, size)), a.consoleOptions(given)
	return onSandbox(id, &a, func(box *engine.Sandbox) *call.Call { return box.RunCode(source, options) })
}

//export dbgoProcesses
func dbgoProcesses(id C.db_sandbox_t) C.db_call_t {
	return onSandbox(id, &arguments{}, (*engine.Sandbox).Processes)
}
