package userfault

import (
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/hostenv"
)

// UserModeOnly is the flag of userfaultfd(2) with which it needs no privilege.
const UserModeOnly = 1

// untrackedVariable, set to 1, stands for a kernel that cannot track, for tests that have only a newer one.
const untrackedVariable = "DELTABOX_NEVER_TRACK_WRITES"

const protectRequest = 0xc018aa06

// CanTrack is false before Linux 6.7, and where a container forbids userfaultfd.
var CanTrack = sync.OnceValue(func() bool {
	fd, err := TrackOwnWrites()
	return err == nil && unix.Close(int(fd)) == nil && hostenv.Get(untrackedVariable) != "1"
})

// TrackOwnWrites gives a descriptor, enabled by TrackWrites, for this program's memory.
func TrackOwnWrites() (FD, error) {
	fd, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, unix.O_CLOEXEC|UserModeOnly, 0, 0)
	if errno != 0 {
		return -1, errno
	}
	if err := FD(fd).TrackWrites(); err != nil {
		unix.Close(int(fd))
		return -1, err
	}
	return FD(fd), nil
}

// TrackWrites enables a new descriptor for Watch and Protect. It needs Linux 6.7.
func (fd FD) TrackWrites() error {
	const version, asynchronous = 0xaa, 1 << 15
	return fd.request(apiRequest, &[5]int{version, asynchronous})
}

// Watch lets the pages of a range be protected.
func (fd FD) Watch(start, size int) error {
	const writes = 2
	return fd.request(registerRequest, &[5]int{start, size, writes})
}

// Protect marks pages in pagemap. The kernel clears a page's mark at its next write, and tells nobody.
func (fd FD) Protect(start, size int) error {
	const protect = 1
	return fd.request(protectRequest, &[5]int{start, size, protect})
}
