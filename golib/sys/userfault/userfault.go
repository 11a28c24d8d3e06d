// Package userfault is the kernel's userfaultfd, as a pager uses it on a process that knows nothing of it.
package userfault

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Device makes descriptors for whoever may open it. NewRequest is the ioctl, which serves the caller's memory.
const (
	Device     = "/dev/userfaultfd"
	NewRequest = 0xaa00
)

const (
	apiRequest      = 0xc018aa3f
	registerRequest = 0xc020aa00
	wakeRequest     = 0x8010aa02
	copyRequest     = 0xc028aa03
	zeroRequest     = 0xc020aa04
)

// The kinds of Event.
const (
	Fault  = 0x12 // Args has the flags and the address
	Remove = 0x15 // start and end
)

// Event is struct uffd_msg.
type Event struct {
	Kind byte
	_    [7]byte
	Args [3]int
}

// FD is a descriptor for one address space.
type FD int

func (fd FD) request(number uintptr, argument *[5]int) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), number, uintptr(unsafe.Pointer(argument))); errno != 0 {
		return errno
	}
	return nil
}

// Register has the missing pages of a range reported. It fails unless the descriptor has been enabled.
func (fd FD) Register(start, size int) error {
	const missing = 1
	return fd.request(registerRequest, &[5]int{start, size, missing})
}

// Copy fills pages from memory that Go does not manage, and gives how many bytes it did.
func (fd FD) Copy(address int, data *byte, size int) (int, error) {
	argument := [5]int{address, int(uintptr(unsafe.Pointer(data))), size}
	err := fd.request(copyRequest, &argument)
	return max(argument[4], 0), err
}

// Zero fills pages with zeros.
func (fd FD) Zero(start, size int) error { return fd.request(zeroRequest, &[5]int{start, size}) }

// Wake has the threads that wait for a range fault again.
func (fd FD) Wake(start, size int) error { return fd.request(wakeRequest, &[5]int{start, size}) }

// Next gives false if no event waits.
func (fd FD) Next() (event Event, ready bool, err error) {
	_, err = unix.Read(int(fd), unsafe.Slice((*byte)(unsafe.Pointer(&event)), unsafe.Sizeof(event)))
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
		return event, false, nil
	}
	return event, err == nil, err
}
