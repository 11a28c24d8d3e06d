package main

// #include "internal.h"
import "C"

import (
	"bytes"

	"deltabox/golib/api/call"
	"deltabox/golib/facade"
)

func onPath(id C.db_sandbox_t, name *C.char, begin func(facade.Sandbox, string) *call.Call) C.db_call_t {
	var a arguments
	path := a.text("path", name)
	return onSandbox(id, &a, func(box facade.Sandbox) *call.Call { return begin(box, path) })
}

//export dbgoFileRead
func dbgoFileRead(id C.db_sandbox_t, name *C.char) C.db_call_t {
	return onPath(id, name, facade.Sandbox.ReadFile)
}

//export dbgoFileList
func dbgoFileList(id C.db_sandbox_t, name *C.char) C.db_call_t {
	return onPath(id, name, facade.Sandbox.ListFiles)
}

//export dbgoFileExists
func dbgoFileExists(id C.db_sandbox_t, name *C.char) C.db_call_t {
	return onPath(id, name, facade.Sandbox.FileExists)
}

//export dbgoFileRemove
func dbgoFileRemove(id C.db_sandbox_t, name *C.char) C.db_call_t {
	return onPath(id, name, facade.Sandbox.RemoveFile)
}

//export dbgoFileWrite
func dbgoFileWrite(id C.db_sandbox_t, name, data *C.char, size C.size_t) C.db_call_t {
	var a arguments
	path, content := a.text("path", name), bytes.Clone(a.borrow("data", data, size))
	return onSandbox(id, &a, func(box facade.Sandbox) *call.Call { return box.WriteFile(path, content) })
}

//export dbgoFileUpload
func dbgoFileUpload(id C.db_sandbox_t, hostName, name *C.char) C.db_call_t {
	var a arguments
	host, path := a.text("host_path", hostName), a.text("path", name)
	return onSandbox(id, &a, func(box facade.Sandbox) *call.Call { return box.Upload(host, path) })
}

//export dbgoFileDownload
func dbgoFileDownload(id C.db_sandbox_t, name, hostName *C.char) C.db_call_t {
	var a arguments
	path, host := a.text("path", name), a.text("host_path", hostName)
	return onSandbox(id, &a, func(box facade.Sandbox) *call.Call { return box.Download(path, host) })
}
