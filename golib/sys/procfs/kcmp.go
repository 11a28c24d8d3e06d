package procfs

import (
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Resource is something that tasks can share, numbered as kcmp(2) does.
type Resource int

// The resources in use.
const (
	OpenFile    Resource = 0
	Memory      Resource = 1
	FileTable   Resource = 2
	Directories Resource = 3
)

// Ref is a task and, for OpenFile, one of its descriptors.
type Ref struct{ Task, FD int }

// compare orders two refs by the kernel object behind them. Zero means that it is one object.
func (r Resource) compare(a, b Ref) (int, error) {
	order, _, errno := unix.RawSyscall6(unix.SYS_KCMP, uintptr(a.Task), uintptr(b.Task), uintptr(r), uintptr(a.FD), uintptr(b.FD), 0)
	if errno != 0 {
		return 0, fmt.Errorf("compare tasks %d and %d: %w", a.Task, b.Task, errno)
	}
	return [...]int{0, -1, 1, 1}[order], nil
}

// Shared reports whether two tasks share the resource.
func (r Resource) Shared(a, b int) (bool, error) {
	order, err := r.compare(Ref{Task: a}, Ref{Task: b})
	return order == 0 && err == nil, err
}

// Distinct finds, in logarithmic time, which refs have the same kernel object.
type Distinct[T any] struct {
	Resource Resource
	sorted   []distinctEntry[T]
}

type distinctEntry[T any] struct {
	ref   Ref
	value T
}

// Add gives the value of an earlier ref to the same object, if there is one. Otherwise it keeps this value.
func (d *Distinct[T]) Add(ref Ref, value T) (first T, seen bool, err error) {
	at, seen := slices.BinarySearchFunc(d.sorted, ref, func(entry distinctEntry[T], wanted Ref) int {
		order, failure := d.Resource.compare(entry.ref, wanted)
		if failure != nil {
			err = failure
		}
		return order
	})
	if seen && err == nil {
		return d.sorted[at].value, true, nil
	}
	d.sorted = slices.Insert(d.sorted, at, distinctEntry[T]{ref, value})
	return value, false, err
}

// Polled gives the value of the file behind an entry of an epoll set, or zero. The entry is known by its
// number, and by how many earlier entries have that.
func (d *Distinct[T]) Polled(set Ref, number, earlier int) (value T, err error) {
	const compareWithEntry = 7 // KCMP_EPOLL_TFD, which orders files as KCMP_FILE does
	slot := [3]uint32{uint32(set.FD), uint32(number), uint32(earlier)}
	at, found := slices.BinarySearchFunc(d.sorted, set, func(entry distinctEntry[T], _ Ref) int {
		order, _, errno := unix.Syscall6(unix.SYS_KCMP, uintptr(entry.ref.Task), uintptr(set.Task), compareWithEntry,
			uintptr(entry.ref.FD), uintptr(unsafe.Pointer(&slot)), 0)
		if errno != 0 {
			err = fmt.Errorf("compare a file with an epoll entry: %w", errno)
			return 0
		}
		return [...]int{0, -1, 1, 1}[order]
	})
	if found && err == nil {
		value = d.sorted[at].value
	}
	return value, err
}
