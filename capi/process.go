package main

// #include "internal.h"
import "C"

import (
	"syscall"

	"deltabox/golib/api/call"
	"deltabox/golib/facade"
)

func onProcess(id C.db_process_t, a *arguments, begin func(facade.Process) *call.Call) C.db_call_t {
	return startOn(processes, uint64(id), a, begin)
}

//export dbgoStart
func dbgoStart(id C.db_sandbox_t, text *C.char, options *C.db_run_options) C.db_call_t {
	var a arguments
	command := a.command(text, options)
	if command.Timeout != 0 || command.Stream {
		a.reject("timeout_ms and stream are not for db_start")
	}
	return onSandbox(id, &a, func(box facade.Sandbox) *call.Call { return box.Start(command) })
}

//export dbgoProcessWait
func dbgoProcessWait(id C.db_process_t, timeout C.int64_t) C.db_call_t {
	return onProcess(id, &arguments{}, func(p facade.Process) *call.Call { return p.Wait(duration(timeout)) })
}

//export dbgoProcessRead
func dbgoProcessRead(id C.db_process_t, timeout C.int64_t) C.db_call_t {
	return onProcess(id, &arguments{}, func(p facade.Process) *call.Call { return p.Read(duration(timeout)) })
}

//export dbgoProcessSend
func dbgoProcessSend(id C.db_process_t, data *C.char, size C.size_t, closeInput C.int) C.db_call_t {
	var a arguments
	input := a.borrow("data", data, size)
	return onProcess(id, &a, func(p facade.Process) *call.Call { return p.Send(input, closeInput != 0) })
}

//export dbgoProcessKill
func dbgoProcessKill(id C.db_process_t, signal C.int) C.db_call_t {
	return onProcess(id, &arguments{}, func(p facade.Process) *call.Call { return p.Signal(syscall.Signal(signal)) })
}

//export dbgoProcessFree
func dbgoProcessFree(id C.db_process_t) {
	C.db_error_free(guard(func() error { return processes.Remove(uint64(id), facade.Process.Forget) }))
}
