// Command capi is libdeltabox.so: deltabox.h on top of the engine. It converts and holds no logic.
package main

// #cgo CFLAGS: -Wall -Wextra -Wno-unused-parameter
// #cgo LDFLAGS: -ldl
// #include "internal.h"
// extern char **environ;
import "C"

import (
	"cmp"
	"unsafe"

	"deltabox/capi/handle"
	"deltabox/golib/api/call"
	"deltabox/golib/fault"
	"deltabox/golib/sys/hostenv"
	"deltabox/golib/sys/hostfork"
)

func init() {
	// Go raises the open-file limit as it starts, which breaks select() in the host and in its children.
	C.dbc_restore_file_limit()
	hostenv.Install(environment)
	hostfork.Install(func(fd int) { C.dbc_close_in_children(C.int(fd)) })
}

func main() {}

func environment() (all []string) {
	for entry := C.environ; entry != nil && *entry != nil; entry = (**C.char)(unsafe.Add(unsafe.Pointer(entry), unsafe.Sizeof(*entry))) {
		all = append(all, C.GoString(*entry))
	}
	return all
}

// guard runs the body of an entry point, and turns its error or panic into an error object.
func guard(body func() error) *C.db_error {
	err := func() (err error) {
		defer fault.Recover(&err)
		return body()
	}()
	if err == nil {
		return nil
	}
	flat := fault.From(err)
	message := (*C.char)(unsafe.Pointer(unsafe.StringData(flat.Message)))
	return C.dbc_error(C.int(flat.Code), C.int(flat.Errno), message, C.size_t(len(flat.Message)))
}

// start gives a handle to the call that begin makes. Its error or panic becomes the call's.
func start(begin func() (*call.Call, error)) C.db_call_t {
	started, err := func() (started *call.Call, err error) {
		defer fault.Recover(&err)
		return begin()
	}()
	if err != nil {
		started = call.Finished(nil, err)
	}
	return C.db_call_t(calls.Put(started))
}

// startOn is start for a call on a handle's value, whose other arguments have been read into a.
func startOn[T comparable](table *handle.Table[T], id uint64, a *arguments, begin func(T) *call.Call) C.db_call_t {
	return start(func() (*call.Call, error) {
		value, err := table.Get(id)
		if err = cmp.Or(err, a.err); err != nil {
			return nil, err
		}
		return begin(value), nil
	})
}
