package channel

import (
	"bytes"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
)

// A terminal is two channels, each with a descriptor of its master. It differs from a pipe in three ways.
//
// A master shows an end whenever no slave is open, yet the command can open /dev/tty again. So the end counts only
// after Disown.
//
// Its output is read during a pause too, since only an empty queue shows whether the output has been stopped.
//
// Input that the line discipline has no room for waits in the kernel, where no checkpoint can read it. So it waits
// here instead. No event tells that the slave has read some, and that has to be asked from time to time.

const (
	// typeAhead is how much unread input a terminal is given. It holds 4 KiB, and counts the last write late.
	typeAhead = 1 << 10

	shortestLook, longestLook = 500 * time.Microsecond, 20 * time.Millisecond
)

// typing is the state of a terminal's input channel.
type typing struct {
	room  int // what may be written without asking
	asked time.Time
	delay time.Duration
}

// Resize sets the size of a terminal, which signals its foreground group. It does nothing once the terminal has gone.
func (s *Set) Resize(id driver.ChannelID, rows, columns uint16) error {
	if e := s.ends[id]; e != nil {
		return unix.IoctlSetWinsize(e.fd, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns})
	}
	return nil
}

// Disown lets a terminal's output channel end as a pipe does, once nothing inside has it open.
func (s *Set) Disown(id driver.ChannelID) {
	if e := s.ends[id]; e != nil && e.Terminal {
		e.Disowned = true
		e.mayEnd.Store(true)
		s.read(e, 1)
	}
}

// readsInPause reports whether an output channel is pumped while the set is suspended.
func (s *Set) readsInPause(e *end) bool {
	return e.Terminal && s.begun && (!e.Disowned || events(e.fd, 0, 0)&unix.POLLHUP == 0)
}

// typeUnsent is flush for a terminal.
func (s *Set) typeUnsent(e *end) {
	for len(e.Unsent) > 0 {
		if e.room == 0 && time.Since(e.asked) >= shortestLook {
			e.room, e.asked = max(typeAhead-unread(e.fd), 0), time.Now()
		}
		size := min(e.room, len(e.Unsent))
		if size < len(e.Unsent) {
			size = max(size, throughSignal(e.fd, e.Unsent))
		}
		n, err := unix.Write(e.fd, e.Unsent[:size])
		if err != nil && !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			break
		}
		if n <= 0 {
			s.typeLater(e)
			return
		}
		e.Unsent, e.room, e.delay = e.Unsent[n:], max(e.room-n, 0), 0
	}
	s.sent(e)
}

func (s *Set) typeLater(e *end) {
	if e.flushing {
		return
	}
	delay := min(max(2*e.delay, shortestLook), longestLook)
	e.flushing, e.delay = true, delay
	fault.Go(func() {
		time.Sleep(delay)
		s.flushAgain(e)
	}, s.owner.Failed)
}

// unread counts the input that a terminal's slave could read now. It first has the kernel process what was typed.
func unread(master int) int {
	slave, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, unix.O_RDONLY|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC)
	if errno != 0 {
		return 0 // it is in exclusive mode, and the kernel's own queue has to do
	}
	defer unix.Close(int(slave))
	events(int(slave), unix.POLLIN, 0)
	count, _ := unix.IoctlGetUint32(int(slave), unix.TIOCINQ)
	return int(count)
}

// throughSignal measures the keys up to the first that sends a signal, such as Ctrl-C, which must not wait for a
// program that reads nothing. It is zero if the terminal would not get as far as one.
func throughSignal(master int, keys []byte) int {
	const lineBuffer = 4 << 10
	modes, err := unix.IoctlGetTermios(master, unix.TCGETS)
	if err != nil || modes.Lflag&unix.ISIG == 0 {
		return 0
	}
	for _, key := range []byte{modes.Cc[unix.VINTR], modes.Cc[unix.VQUIT], modes.Cc[unix.VSUSP]} {
		if i := bytes.IndexByte(keys[:min(len(keys), lineBuffer)], key); i >= 0 && key != 0 {
			return i + 1
		}
	}
	return 0
}
