package frozen

import (
	"encoding/binary"
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/files/installed"
	"deltabox/golib/sys/fsops"
)

const changes = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_ATTRIB |
	unix.IN_DELETE_SELF | unix.IN_MOVE_SELF

// Watch tells in microseconds that nothing has changed since some scans, which take a tenth of a second or more.
// Where the user's inotify limits are used up, it always reports a change. Only Reading may be called concurrently.
type Watch struct {
	reading sync.Mutex
	fd      int
	matters map[int32][]func(name string) bool
	// Inotify hears neither of a parent that is renamed, nor of what another machine installs.
	marks map[string]mark
}

type mark struct {
	device, inode uint64
	modified      int64
}

func markOf(dir string) mark {
	var stat unix.Stat_t
	_ = unix.Stat(dir, &stat)
	if !installed.IsSite(dir) {
		stat.Mtim = unix.Timespec{}
	}
	return mark{stat.Dev, stat.Ino, stat.Mtim.Nano()}
}

// NewWatch starts one on no directory.
func NewWatch() *Watch {
	fd, _ := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	return &Watch{fd: fd, matters: map[int32][]func(string) bool{}, marks: map[string]mark{}}
}

// Mark is for the root of a scan.
func (w *Watch) Mark(dir string) { w.marks[dir] = markOf(dir) }

// Reading is an installed.Observer's.
func (w *Watch) Reading(dir string, matters func(name string) bool) {
	w.reading.Lock()
	defer w.reading.Unlock()
	if w.fd < 0 {
		return
	}
	if installed.IsSite(dir) {
		w.Mark(dir)
	}
	switch watch, err := unix.InotifyAddWatch(w.fd, dir, changes|unix.IN_ONLYDIR); {
	case err == nil:
		w.matters[int32(watch)] = append(w.matters[int32(watch)], matters)
	case errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.ENOMEM):
		w.Close() // which leaves the watches to the user's other programs
	}
}

// Changed reports that a scan might now give another result. It stays true.
func (w *Watch) Changed() bool {
	for dir, was := range w.marks {
		if markOf(dir) != was {
			w.Close()
		}
	}
	var buffer [4096]byte
	for w.fd >= 0 {
		n, err := unix.Read(w.fd, buffer[:])
		if errors.Is(err, unix.EAGAIN) {
			return false
		}
		if err != nil || w.anyMatters(buffer[:n]) {
			w.Close()
		}
	}
	return true
}

func (w *Watch) anyMatters(events []byte) bool {
	const nameSizeAt = 12 // in struct inotify_event, which starts with the watch
	for len(events) > 0 {
		end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(events[nameSizeAt:]))
		name := unix.ByteSliceToString(events[unix.SizeofInotifyEvent:end])
		if name == "" { // of the directory itself, or an overflow
			return true
		}
		for _, matters := range w.matters[int32(binary.NativeEndian.Uint32(events))] {
			if matters(name) {
				return true
			}
		}
		events = events[end:]
	}
	return false
}

// Close does not wait, as the kernel does, for a grace period.
func (w *Watch) Close() {
	if fd := w.fd; fd >= 0 {
		w.fd = -1
		fault.Go(func() { fsops.Close(fd) }, nil)
	}
}
