package frozen

import (
	"encoding/binary"
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/files/installed"
	"deltabox/golib/sys/fsops"
)

const changes = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_ATTRIB |
	unix.IN_DELETE_SELF | unix.IN_MOVE_SELF

// Watch tells in microseconds that nothing has changed since a scan, which takes a tenth of a second or more.
// Where the user's inotify limits are used up, it always reports a change. Only Reading may be called concurrently.
type Watch struct {
	Watched
	fd   int
	file *os.File // owns fd, if that came from another process

	reading sync.Mutex     // guards the rest, and Watched during the scan
	wide    map[int32]bool // the directories that are not in Narrow
	full    bool
}

// Watched is all of a watch but its descriptor.
type Watched struct {
	// Copy is the name of the one that the scan led to.
	Series, Copy string
	Narrow       map[int32]installed.Interest
	// Inotify hears neither of a parent that is renamed, nor of what another machine installs.
	Marks map[string]mark
}

type mark struct {
	Device, Inode uint64
	Modified      int64
}

func markOf(dir string) mark {
	var stat unix.Stat_t
	_ = unix.Stat(dir, &stat)
	if !installed.IsSite(dir) {
		stat.Mtim = unix.Timespec{}
	}
	return mark{stat.Dev, stat.Ino, stat.Mtim.Nano()}
}

// NewWatch starts one, for a selection that is about to be scanned.
func NewWatch(selection *installed.Selection) *Watch {
	fd, _ := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	return &Watch{fd: fd, wide: map[int32]bool{}, Watched: Watched{
		Series: Series(selection), Narrow: map[int32]installed.Interest{}, Marks: map[string]mark{selection.Root: markOf(selection.Root)},
	}}
}

// Reading is an installed.Observer's.
func (w *Watch) Reading(dir string, interest installed.Interest) {
	number, err := unix.InotifyAddWatch(w.fd, dir, changes|unix.IN_ONLYDIR)
	w.reading.Lock()
	defer w.reading.Unlock()
	if installed.IsSite(dir) {
		w.Marks[dir] = markOf(dir)
	}
	switch watch := int32(number); {
	case err != nil:
		w.full = w.full || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.ENOMEM)
	case interest.Narrow && !w.wide[watch]:
		w.Narrow[watch] = installed.Interest{Narrow: true, Names: append(w.Narrow[watch].Names, interest.Names...)}
	default:
		w.wide[watch] = true
		delete(w.Narrow, watch)
	}
}

// Scanned ends the scan. A watch that is not whole leaves the user's limit to other programs.
func (w *Watch) Scanned(taken *Copy) {
	if w.Copy, w.wide = taken.Name, nil; w.full {
		w.Close()
	}
}

// HandOver gives up the descriptor, for another process to Resume the watch. It gives -1 for one that has ended.
func (w *Watch) HandOver() (fd int) {
	fd, w.fd = w.fd, -1
	return fd
}

// Resume takes over the descriptor.
func (w Watched) Resume(descriptor *os.File) *Watch {
	resumed := &Watch{Watched: w, fd: -1, file: descriptor}
	if raw, err := descriptor.SyscallConn(); err == nil { // Fd could make it block
		_ = raw.Control(func(fd uintptr) { resumed.fd = int(fd) })
	}
	return resumed
}

// Changed reports that a scan might now give another result. It stays true.
func (w *Watch) Changed() bool {
	for dir, was := range w.Marks {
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
		// An event with no name is of the directory itself, or an overflow.
		if name == "" || w.Narrow[int32(binary.NativeEndian.Uint32(events))].Has(name) {
			return true
		}
		events = events[end:]
	}
	return false
}

// Close does not wait, as the kernel does, for a grace period.
func (w *Watch) Close() {
	switch fd := w.HandOver(); {
	case fd < 0:
	case w.file != nil:
		fault.Go(func() { w.file.Close() }, nil)
	default:
		fault.Go(func() { fsops.Close(fd) }, nil)
	}
}
