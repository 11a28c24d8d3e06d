package userfault

import (
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/hostenv"
	"deltabox/golib/sys/ptrace"
)

// userModeOnly is the flag of userfaultfd(2) with which it needs no privilege.
const userModeOnly = 1

// The features of a descriptor that tracks writes.
const remapEvents, removeEvents, sharedMemory, asynchronous = 1 << 2, 1 << 3, 1 << 12, 1 << 15

// untrackedVariable, set to 1, stands for a kernel that cannot track, for tests that have only a newer one.
const untrackedVariable = "DELTABOX_NEVER_TRACK_WRITES"

const protectRequest = 0xc018aa06

// CanTrack is false before Linux 6.7, and where a container forbids userfaultfd.
var CanTrack = sync.OnceValue(func() bool {
	fd, err := TrackOwnWrites()
	return err == nil && unix.Close(int(fd)) == nil && hostenv.Get(untrackedVariable) != "1"
})

// TrackOwnWrites is TrackWrites for this program's memory.
func TrackOwnWrites() (FD, error) {
	fd, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, unix.O_CLOEXEC|userModeOnly, 0, 0)
	if errno != 0 {
		return -1, errno
	}
	return FD(fd).withFeatures(asynchronous)
}

// TrackWrites gives a descriptor for Watch and Protect in a stopped process, which is left with none. It needs Linux 6.7.
func TrackWrites(leader *ptrace.Task) (FD, error) { return track(leader, asynchronous) }

// TrackSharedWrites is TrackWrites for shared memory, whose marks a process can get round. So it asks for the events
// Remap and Remove too, and the thread that causes one waits until it has been read.
func TrackSharedWrites(leader *ptrace.Task) (FD, error) {
	return track(leader, remapEvents|removeEvents|sharedMemory|asynchronous)
}

func track(leader *ptrace.Task, features int) (FD, error) {
	inside, err := leader.Do("track writes", unix.SYS_USERFAULTFD, unix.O_CLOEXEC|unix.O_NONBLOCK|userModeOnly)
	if err != nil {
		return -1, err
	}
	fd, err := leader.Take(inside)
	if _ = leader.CloseAll([]int{inside}); err != nil {
		return -1, err
	}
	return FD(fd).withFeatures(features)
}

// withFeatures enables a new descriptor, or closes it.
func (fd FD) withFeatures(features int) (FD, error) {
	const version = 0xaa
	if err := fd.request(apiRequest, &[5]int{version, features}); err != nil {
		unix.Close(int(fd))
		return -1, err
	}
	return fd, nil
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
