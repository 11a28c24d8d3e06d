package probe

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// newCalls are the latest system calls that DeltaBox cannot do without.
var newCalls = []struct {
	name   string
	number uintptr
}{
	{"pidfd_open", unix.SYS_PIDFD_OPEN},
	{"openat2", unix.SYS_OPENAT2},
	{"close_range", unix.SYS_CLOSE_RANGE},
	{"mount_setattr", unix.SYS_MOUNT_SETATTR},
}

// Kernel tries the newest things that DeltaBox needs, and changes nothing. A version's number would not tell:
// distributions add features to old kernels.
func Kernel() error {
	const invalid = ^uintptr(0) // as a descriptor, as an address and as flags
	for _, call := range newCalls {
		if _, _, errno := unix.Syscall6(call.number, invalid, invalid, invalid, 0, 0, 0); errno == unix.ENOSYS {
			return lacks(call.name)
		}
	}
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return explain("make a socket", err)
	}
	defer unix.Close(socket)
	// Without it, a restore would lose the sizes that a program gave its sockets' buffers.
	if _, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_BUF_LOCK); errors.Is(err, unix.ENOPROTOOPT) {
		return lacks("the socket option SO_BUF_LOCK")
	}
	return nil
}

func lacks(feature string) error {
	return fmt.Errorf("this kernel lacks %s, or a seccomp filter hides it: Linux 5.15 and later have all that DeltaBox needs", feature)
}
