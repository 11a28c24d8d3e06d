// Package sock reads and sets the state of one socket, through a descriptor that the helper holds.
//
// A socket stays in the network namespace where it was made, so the helper can bind and connect a
// sandbox's sockets from outside. No call here blocks, whatever the descriptor's flags.
package sock

import (
	"errors"
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Socket is a descriptor of the helper.
type Socket int

// patience bounds a wait for loopback, which takes microseconds unless a packet has to be sent again.
const patience = 5 * time.Second

func failed(action string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", action, err)
}

func errorOf(errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return errno
}

// get reads an option into a buffer, and gives its length.
func (s Socket) get(level, name int, buffer []byte) (int, error) {
	size := uint32(len(buffer))
	_, _, errno := unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(s), uintptr(level), uintptr(name),
		uintptr(unsafe.Pointer(unsafe.SliceData(buffer))), uintptr(unsafe.Pointer(&size)), 0)
	return int(size), errorOf(errno)
}

// Int reads an option. One that the kernel lacks reads as zero.
func (s Socket) Int(level, name int) int {
	value, _ := unix.GetsockoptInt(int(s), level, name)
	return value
}

// SetInt sets an option.
func (s Socket) SetInt(level, name, value int) error {
	if err := unix.SetsockoptInt(int(s), level, name, value); err != nil {
		return fmt.Errorf("set socket option %d of level %d: %w", name, level, err)
	}
	return nil
}

// with does some work while an option has another value.
func (s Socket) with(level, name, value int, work func() error) error {
	before, err := unix.GetsockoptInt(int(s), level, name)
	if err != nil || before == value {
		return work()
	}
	if err := s.SetInt(level, name, value); err != nil {
		return err
	}
	return errors.Join(work(), s.SetInt(level, name, before))
}

// Count answers SIOCINQ, SIOCOUTQ and the like. Where the question makes no sense the answer is zero.
func (s Socket) Count(request uint) int {
	count, _ := unix.IoctlGetUint32(int(s), request)
	return int(count)
}

// Shows reports whether poll(2) has any of these events now.
func (s Socket) Shows(events int16) bool { return s.showsWithin(events, 0) }

func (s Socket) showsWithin(events int16, wait time.Duration) bool {
	state := []unix.PollFd{{Fd: int32(s), Events: events}}
	timeout := unix.NsecToTimespec(int64(wait))
	for {
		if _, err := unix.Ppoll(state, &timeout, nil); !errors.Is(err, unix.EINTR) {
			return state[0].Revents&events != 0
		}
	}
}

// Await waits for any of these events.
func (s Socket) Await(events int16) error {
	return until(func() bool { return s.showsWithin(events, time.Millisecond) })
}

// until waits for what no event announces.
func until(done func() bool) error {
	pause := unix.NsecToTimespec(int64(20 * time.Microsecond))
	for start := time.Now(); !done(); _ = unix.Nanosleep(&pause, nil) {
		if time.Since(start) > patience {
			return failed("wait for the sandbox's loopback", unix.ETIMEDOUT)
		}
	}
	return nil
}

// nonBlocking is for the calls that have no MSG_DONTWAIT.
func (s Socket) nonBlocking(work func() error) error {
	flags, err := unix.FcntlInt(uintptr(s), unix.F_GETFL, 0)
	if err != nil || flags&unix.O_NONBLOCK != 0 {
		return work()
	}
	if err := unix.SetNonblock(int(s), true); err != nil {
		return err
	}
	return errors.Join(work(), unix.SetNonblock(int(s), false))
}

// Listen makes the socket listen, or changes its backlog.
func (s Socket) Listen(backlog int) error { return failed("listen", unix.Listen(int(s), backlog)) }

// Shutdown is shutdown(2).
func (s Socket) Shutdown(read, write bool) error {
	how := unix.SHUT_RDWR
	switch {
	case !read && !write:
		return nil
	case !write:
		how = unix.SHUT_RD
	case !read:
		how = unix.SHUT_WR
	}
	// An unconnected socket answers ENOTCONN, and is shut all the same.
	if err := unix.Shutdown(int(s), how); !errors.Is(err, unix.ENOTCONN) {
		return failed("shut a socket down", err)
	}
	return nil
}

// memory is SO_MEMINFO.
func (s Socket) memory() (info [unix.SK_MEMINFO_VARS]uint32) {
	_, _ = s.get(unix.SOL_SOCKET, unix.SO_MEMINFO, unsafe.Slice((*byte)(unsafe.Pointer(&info)), unsafe.Sizeof(info)))
	return info
}

// HasAttachments is true of a socket with a filter, a multicast group or an IPv6 extension header.
func (s Socket) HasAttachments() bool { return s.memory()[unix.SK_MEMINFO_OPTMEM] != 0 }

// HasFilter reports whether a BPF program screens what the socket receives.
func (s Socket) HasFilter() bool {
	length, err := s.get(unix.SOL_SOCKET, unix.SO_GET_FILTER, nil)
	return errors.Is(err, unix.EACCES) || err == nil && length != 0
}
