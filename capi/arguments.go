package main

// #include "internal.h"
import "C"

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"time"
	"unsafe"

	"deltabox/capi/handle"
	"deltabox/golib/api/call"
	"deltabox/golib/fault"
)

// No struct of ours will be this large, and no buffer or list that large: such a size was never set.
const (
	maxStruct  = 4096
	maxBuffer  = 1 << 40
	maxList    = 1 << 20
	maxChanges = 1 << 24 // a diff may be longer than any other list
)

// arguments copies C arguments, and keeps the first thing that was wrong with them.
type arguments struct {
	err  error
	step func(*error) // of the call that they are for
}

func (a *arguments) reject(format string, values ...any) {
	if a.err == nil {
		a.err = fault.New(fault.InvalidArgument, format, values...)
	}
}

func (a *arguments) text(name string, value *C.char) string {
	if value == nil {
		a.reject("%s is NULL", name)
	}
	return C.GoString(value)
}

func (a *arguments) texts(name string, list **C.char, count C.size_t) []string {
	return readList(a, name, list, count, func(value *C.char) string { return a.text("an entry of "+name, value) })
}

func readList[From, To any](a *arguments, name string, list *From, count C.size_t, read func(From) To) (values []To) {
	limit := C.size_t(maxList)
	if _, is := any(list).(*C.db_change); is {
		limit = maxChanges
	}
	if (list == nil && count > 0) || count > limit {
		a.reject("%s is NULL, or its count is wrong", name)
		return nil
	}
	for _, value := range unsafe.Slice(list, count) {
		values = append(values, read(value))
	}
	return values
}

func (a *arguments) bytes(name string, given C.db_bytes) []byte {
	if (given.data == nil && given.size > 0) || given.size > maxBuffer {
		a.reject("%s is NULL, or its size is wrong", name)
		return nil
	}
	return bytes.Clone(unsafe.Slice((*byte)(unsafe.Pointer(given.data)), given.size))
}

// sized gives the bytes of a struct that starts with its size.
func (a *arguments) sized(pointer unsafe.Pointer) []byte {
	size := *(*C.size_t)(pointer)
	if size < C.sizeof_size_t || size > maxStruct {
		a.reject("the struct's size is %d: set it to its sizeof", uint64(size))
		return nil
	}
	return unsafe.Slice((*byte)(pointer), size)
}

func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

// widen reads options from an older or a newer header.
func widen[T any](a *arguments, given *T) (options T) {
	if given == nil {
		return options
	}
	raw := a.sized(unsafe.Pointer(given))
	known := copy(bytesOf(&options), raw)
	if slices.ContainsFunc(raw[known:], func(b byte) bool { return b != 0 }) {
		a.reject("an option is set that this version of the library does not have")
	}
	return options
}

func readOptional[From, To any](a *arguments, given *From, read func(From) To) *To {
	if given == nil {
		return nil
	}
	value := read(widen(a, given))
	return &value
}

// lookUp gives the value of a handle. That of 0 is nil, if it is optional.
func lookUp[T comparable](a *arguments, table *handle.Table[T], id C.uint64_t, optional bool) (value T) {
	if id != 0 || !optional {
		var err error
		value, err = table.Get(uint64(id))
		a.err = cmp.Or(a.err, err)
	}
	return value
}

func (a *arguments) timeout(name string, milliseconds C.int64_t) time.Duration {
	if milliseconds < 0 {
		a.reject("%s is negative", name)
	}
	return duration(milliseconds)
}

func duration(milliseconds C.int64_t) time.Duration {
	if milliseconds < 0 || milliseconds > math.MaxInt64/C.int64_t(time.Millisecond) {
		return call.Forever
	}
	return time.Duration(milliseconds) * time.Millisecond
}
