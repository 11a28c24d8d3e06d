// Package cpus has sets of processors, and shares the host's out among sandboxes.
package cpus

import (
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Set is an affinity mask.
type Set [16]uint64

// Kernel is the same mask, as the system calls take it.
func (s *Set) Kernel() *unix.CPUSet { return (*unix.CPUSet)(unsafe.Pointer(s)) }

// FromKernel reverses Kernel.
func FromKernel(mask unix.CPUSet) (s Set) {
	*s.Kernel() = mask
	return s
}

// Of gives the affinity of a task.
func Of(task int) (s Set, err error) {
	err = unix.SchedGetaffinity(task, s.Kernel())
	return s, err
}

// From gives the set of some processors.
func From(numbers ...int) (s Set) {
	for _, number := range numbers {
		s.Kernel().Set(number)
	}
	return s
}

// Give makes it a task's affinity.
func (s Set) Give(task int) error { return unix.SchedSetaffinity(task, s.Kernel()) }

// IsEmpty is true of the zero value.
func (s Set) IsEmpty() bool { return s == Set{} }

// And gives the processors that are in both.
func (s Set) And(other Set) Set {
	for i := range s {
		s[i] &= other[i]
	}
	return s
}

// Numbers lists its processors in order.
func (s Set) Numbers() (numbers []int) {
	for i, word := range s {
		for ; word != 0; word &= word - 1 {
			numbers = append(numbers, 64*i+bits.TrailingZeros64(word))
		}
	}
	return numbers
}

// String is in the form of the kernel's lists, such as 0-3,8.
func (s Set) String() string {
	var runs []string
	for rest := s.Numbers(); len(rest) > 0; {
		length := 1
		for length < len(rest) && rest[length] == rest[0]+length {
			length++
		}
		run := strconv.Itoa(rest[0])
		if length > 1 {
			run += "-" + strconv.Itoa(rest[length-1])
		}
		runs, rest = append(runs, run), rest[length:]
	}
	return strings.Join(runs, ",")
}

// Moved gives the part of to that stands where s does in from: the first for the first, and so on, wrapping round if
// to is smaller. All of from becomes all of to, and so does none of it.
func (s Set) Moved(from, to Set) Set {
	if s = s.And(from); s == from || s.IsEmpty() || to.IsEmpty() {
		return to
	}
	old, next, moved := from.Numbers(), to.Numbers(), s.Numbers()
	for i, number := range moved {
		moved[i] = next[slices.Index(old, number)%len(next)]
	}
	return From(moved...)
}
