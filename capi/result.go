package main

// #include "internal.h"
import "C"

import (
	"syscall"
	"unsafe"

	"deltabox/golib/api/call"
	"deltabox/golib/fault"
)

var (
	errNoMemory = fault.New(fault.LimitExceeded, "making the result: %w", syscall.ENOMEM)
	errNoResult = fault.New(fault.InvalidArgument, "the pointer for the result is NULL")
)

type cResult = C.db_result

// builder fills a db_result.
type builder struct {
	*cResult
	failed bool
	copied int // bytes
}

// Go's collector would let a result this large lie until as much again had been allocated, and the host is about to
// make its own copy.
const largeResult = 16 << 20

// deliver stores a value as a new result, and gives the size of its text and data.
func deliver[T any](out **C.db_result, write func(*builder, T), value T) (int, error) {
	b := builder{cResult: C.dbc_result()}
	if b.cResult != nil {
		b.done, b.log_waiting = 1, flag(library.LogWaiting())
		write(&b, value)
	}
	if b.cResult == nil || b.failed {
		C.db_result_free(b.cResult)
		if discarder, is := any(value).(call.Discarder); is {
			discarder.Discard()
		}
		return 0, errNoMemory
	}
	*out = b.cResult
	return b.copied, nil
}

func (b *builder) writePiece(piece call.Piece) {
	if b.done = 0; piece.Stderr {
		b.err = keep(b, piece.Data)
	} else {
		b.out = keep(b, piece.Data)
	}
}

// give is the body of a function that answers at once, through a pointer.
func give[Out, T any](out *Out, get func(*arguments) (T, error), put func(T) error) *C.db_error {
	return guard(func() error {
		if out == nil {
			return errNoResult
		}
		value, err := get(&arguments{})
		if err != nil {
			return err
		}
		return put(value)
	})
}

func giveResult[T any](out **C.db_result, write func(*builder, T), get func(*arguments) (T, error)) *C.db_error {
	return give(out, get, func(value T) error {
		_, err := deliver(out, write, value)
		return err
	})
}

func giveNumber[Out ~int32 | ~int64, T int | int64](out *Out, get func(*arguments) (T, error)) *C.db_error {
	return give(out, get, func(value T) error {
		*out = Out(value)
		return nil
	})
}

// giveSized fills as much of a struct as the caller's header has.
func giveSized[Out, T any](out *Out, write func(*builder, T) Out, get func(*arguments) (T, error)) *C.db_error {
	return give(out, get, func(value T) error {
		var a arguments
		if room, written := a.sized(unsafe.Pointer(out)), write(nil, value); a.err == nil {
			copy(room[C.sizeof_size_t:], bytesOf(&written)[C.sizeof_size_t:])
		}
		return a.err
	})
}

// allocate gives zeroed memory that is freed with the result, or nil.
func allocate[T any](b *builder, count int) []T {
	var element T
	block := C.dbc_block(b.cResult, C.size_t(uintptr(count)*unsafe.Sizeof(element)))
	if block == nil {
		b.failed = true
		return nil
	}
	return unsafe.Slice((*T)(block), count)
}

func keep[T string | []byte](b *builder, data T) C.db_bytes {
	block := allocate[byte](b, len(data)+1)
	b.copied += copy(block, data)
	return C.db_bytes{data: (*C.char)(unsafe.Pointer(unsafe.SliceData(block))), size: C.size_t(len(data))}
}

func array[From, To any](b *builder, values []From, convert func(From) To) (*To, C.size_t) {
	if len(values) == 0 {
		return nil, 0
	}
	block := allocate[To](b, len(values))
	for i := range block {
		block[i] = convert(values[i])
	}
	return unsafe.SliceData(block), C.size_t(len(block))
}

func flag(set bool) C.int {
	if set {
		return 1
	}
	return 0
}
