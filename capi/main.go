// Command capi is libdeltabox.so: deltabox.h on top of package api. It converts and holds no logic, and most of it is
// generated.
package main

// #cgo CFLAGS: -Wall -Wextra -Wno-unused-parameter
// #cgo LDFLAGS: -ldl
// #include "internal.h"
// extern char **environ;
import "C"

import (
	"path/filepath"
	"unsafe"

	"deltabox/golib/api"
	"deltabox/golib/fault"
	"deltabox/golib/store"
	"deltabox/golib/sys/hostenv"
	"deltabox/golib/sys/hostfork"
)

var library api.Library = store.NewLibrary(filepath.Join(filepath.Dir(C.GoString(C.dbc_library_path())), "deltabox-helper"))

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
