package main

// #include "internal.h"
import "C"

import (
	"bytes"
	"math"
	"slices"
	"time"
	"unsafe"

	"deltabox/golib/api/call"
	"deltabox/golib/engine/session"
	"deltabox/golib/fault"
)

// No struct of ours will be this large, and no buffer or list that large: such a size was never set.
const (
	maxStruct = 4096
	maxBuffer = 1 << 40
	maxList   = 1 << 20
)

// arguments copies C arguments, and keeps the first thing that was wrong with them.
type arguments struct{ err error }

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
	if (list == nil && count > 0) || count > maxList {
		a.reject("%s is NULL, or its count is wrong", name)
		return nil
	}
	var values []string
	for _, value := range unsafe.Slice(list, count) {
		values = append(values, a.text("an entry of "+name, value))
	}
	return values
}

// borrow gives the caller's own memory, which must not be kept.
func (a *arguments) borrow(name string, data *C.char, size C.size_t) []byte {
	if (data == nil && size > 0) || size > maxBuffer {
		a.reject("%s is NULL, or its size is wrong", name)
		return nil
	}
	return unsafe.Slice((*byte)(unsafe.Pointer(data)), size)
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

func (a *arguments) runOptions(options *C.db_run_options) session.Options {
	if options.timeout_ms < 0 {
		a.reject("timeout_ms is negative")
	}
	return session.Options{
		Timeout:   duration(options.timeout_ms),
		MaxOutput: int(min(options.max_output, maxBuffer)),
		Stream:    options.stream != 0,
	}
}

func (a *arguments) consoleOptions(given *C.db_run_options) session.Options {
	options := widen(a, given)
	if options.merge_output != 0 || options.cwd != nil || options.env_count != 0 || options.input.size != 0 {
		a.reject("merge_output, cwd, env and input are only for db_run and db_start")
	}
	return a.runOptions(&options)
}

func (a *arguments) command(text *C.char, given *C.db_run_options) session.Command {
	options := widen(a, given)
	return session.Command{
		Options:     a.runOptions(&options),
		Text:        a.text("command", text),
		Dir:         C.GoString(options.cwd),
		Env:         a.texts("env", options.env, options.env_count),
		Input:       bytes.Clone(a.borrow("input", options.input.data, options.input.size)),
		MergeOutput: options.merge_output != 0,
	}
}

func (a *arguments) forkFlags(flags C.uint) (reseed, isolate bool) {
	if flags&^(C.DB_FORK_RESEED|C.DB_FORK_ISOLATE) != 0 {
		a.reject("unknown flags %#x", uint(flags))
	}
	return flags&C.DB_FORK_RESEED != 0, flags&C.DB_FORK_ISOLATE != 0
}

func duration(milliseconds C.int64_t) time.Duration {
	if milliseconds < 0 || milliseconds > math.MaxInt64/C.int64_t(time.Millisecond) {
		return call.Forever
	}
	return time.Duration(milliseconds) * time.Millisecond
}
