// Package handle gives Go values numbers that C can hold. A number is never used twice.
package handle

import (
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
)

// The top byte of a handle is its table's kind, so that a handle of another table is known as such.
const kindShift = 56

// A child of fork() may load a library of its own, and still have its parent's handles. Numbers start at the
// microseconds since boot, which a parent cannot have used up, so those are known as such too.
func firstNumber() uint64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return uint64(now.Nano()/1000) + 1
}

// Table numbers the values of one kind. It is safe for concurrent use.
type Table[T comparable] struct {
	noun  string
	first uint64
	gone  error

	mu      sync.Mutex // guards the rest
	next    uint64
	values  map[uint64]T
	handles map[T]uint64
}

// NewTable makes the table for a non-zero kind. gone is the error for a handle that has been removed.
func NewTable[T comparable](kind byte, noun string, gone error) *Table[T] {
	first := uint64(kind)<<kindShift + firstNumber()
	return &Table[T]{
		noun: noun, first: first, gone: gone,
		next: first, values: map[uint64]T{}, handles: map[T]uint64{},
	}
}

// Put gives the value's handle, which is new if it had none.
func (t *Table[T]) Put(value T) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	handle, known := t.handles[value]
	if !known {
		handle = t.next
		t.next++
		t.handles[value], t.values[handle] = handle, value
	}
	return handle
}

// Get gives a handle's value.
func (t *Table[T]) Get(handle uint64) (T, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	value, present := t.values[handle]
	if present {
		return value, nil
	}
	if err := t.checkIssued(handle); err != nil {
		return value, err
	}
	return value, t.gone
}

// Remove frees a handle, and passes its value to last. That it has already been freed is no error.
func (t *Table[T]) Remove(handle uint64, last func(T)) error {
	t.mu.Lock()
	value, present := t.values[handle]
	if present {
		delete(t.values, handle)
		delete(t.handles, value)
	}
	err := t.checkIssued(handle)
	t.mu.Unlock()
	if present && last != nil {
		last(value)
	}
	return err
}

// RemoveIf frees the handles of the values that have ended.
func (t *Table[T]) RemoveIf(ended func(T) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for handle, value := range t.values {
		if ended(value) {
			delete(t.values, handle)
			delete(t.handles, value)
		}
	}
}

func (t *Table[T]) checkIssued(handle uint64) error {
	if handle < t.first && handle>>kindShift == t.first>>kindShift {
		return fault.New(fault.HostUnsupported, "this %s belongs to the process that this one was forked from: "+
			"open a store and make sandboxes here, and pass state on by persisting or saving a checkpoint", t.noun)
	} else if handle < t.first || handle >= t.next {
		return fault.New(fault.StaleHandle, "%#x is not the handle of a %s", handle, t.noun)
	}
	return nil
}
