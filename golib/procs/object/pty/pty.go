// Package pty reads and sets the state of one pseudo-terminal, through descriptors that the helper holds.
package pty

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Pair is both sides of a terminal. Slave is negative if it has never been opened, and else is non-blocking.
type Pair struct {
	Master, Slave int
	// Pumped says that the host reads the master all the while, so the output is no part of the state.
	Pumped bool
}

// State is all of a terminal but its session and its node in /dev/pts.
type State struct {
	termios unix.Termios `stored:"termios"`
	size    unix.Winsize `stored:"size"`
	locked  bool         `stored:"locked"`
	packet  bool         `stored:"packet"`
	input   input        `stored:"input"`
	output  []byte       `stored:"output"`
	flow    flow         `stored:"flow"`
}

// Unreadable is state that cannot be read as things stand. Its text completes "a terminal with".
type Unreadable string

func (u Unreadable) Error() string { return string(u) }

// Shows reports whether poll(2) has any of these events now. With no input ready, it first has the
// kernel process whatever has been written to the other side.
func Shows(fd int, events int16) bool {
	state := []unix.PollFd{{Fd: int32(fd), Events: events}}
	for {
		if _, err := unix.Poll(state, 0); !errors.Is(err, unix.EINTR) {
			return state[0].Revents&events != 0
		}
	}
}

// Number answers an ioctl that gives an int, with zero if it fails.
func Number(fd int, request uint) int {
	number, _ := unix.IoctlGetUint32(fd, request)
	return int(number)
}

func (p Pair) set(request uint, on bool) error {
	value := 0
	if on {
		value = 1
	}
	return unix.IoctlSetPointerInt(p.Master, request, value)
}

// configure sets the slave's termios, as the master does.
func (p Pair) configure(termios unix.Termios) error {
	return unix.IoctlSetTermios(p.Master, unix.TCSETS2, &termios)
}

// SetUp unlocks a new terminal, and gives it a size and the modes of a terminal emulator.
func SetUp(master int, rows, columns uint16) error {
	p := Pair{Master: master}
	termios, err := unix.IoctlGetTermios(master, unix.TCGETS2)
	if err != nil {
		return err
	}
	termios.Iflag |= unix.IUTF8
	size := unix.Winsize{Row: rows, Col: columns}
	return errors.Join(p.configure(*termios), unix.IoctlSetWinsize(master, unix.TIOCSWINSZ, &size), p.set(unix.TIOCSPTLCK, false))
}

// OpenSlave makes a new description of a master's other side, even if that is locked.
func OpenSlave(master, flags int) (slave int, err error) {
	p := Pair{Master: master}
	if Number(master, unix.TIOCGPTLCK) != 0 { // an open that the lock refuses would break the other descriptors
		if err := p.set(unix.TIOCSPTLCK, false); err != nil {
			return -1, err
		}
		defer func() { err = errors.Join(err, p.set(unix.TIOCSPTLCK, true)) }()
	}
	// With O_CLOEXEC, the description would show that flag for ever.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, uintptr(flags|unix.O_NOCTTY))
	if errno != 0 {
		return -1, fmt.Errorf("open a terminal's slave: %w", errno)
	}
	unix.CloseOnExec(int(fd))
	return int(fd), nil
}

// Read records the terminal, and leaves it as it was.
func (p Pair) Read() (*State, error) {
	termios, err := unix.IoctlGetTermios(p.Master, unix.TCGETS2)
	if err != nil {
		return nil, err
	}
	size, err := unix.IoctlGetWinsize(p.Master, unix.TIOCGWINSZ)
	if err != nil {
		return nil, err
	}
	s := &State{termios: *termios, size: *size, locked: Number(p.Master, unix.TIOCGPTLCK) != 0, packet: Number(p.Master, unix.TIOCGPKT) != 0}
	switch {
	case Number(p.Master, unix.TIOCGETD) != 0 || p.Slave >= 0 && Number(p.Slave, unix.TIOCGETD) != 0:
		return nil, Unreadable("another line discipline")
	case Shows(p.Master, unix.POLLPRI):
		return nil, Unreadable("an unread packet-mode status")
	case p.Slave >= 0:
		return s, p.readQueues(s)
	case termios.Lflag&unix.ECHO == 0 || Shows(p.Master, unix.POLLIN):
		// Opening the slave would show, as a hang-up. Without that, only an echo tells of input.
		return nil, Unreadable("a slave that has never been opened, and may hold input")
	}
	return s, nil
}

// Write gives a new terminal the state.
func (p Pair) Write(s *State) error {
	if err := errors.Join(p.configure(s.termios), unix.IoctlSetWinsize(p.Master, unix.TIOCSWINSZ, &s.size)); err != nil {
		return err
	}
	if p.Slave >= 0 {
		if err := p.refill(s); err != nil {
			return err
		}
	}
	return errors.Join(p.set(unix.TIOCPKT, s.packet), p.set(unix.TIOCSPTLCK, s.locked))
}

// until waits for the kernel's worker, which carries bytes from one side to the other.
func until(done func() bool) error {
	const patience = 2 * time.Second
	pause := unix.NsecToTimespec(int64(20 * time.Microsecond))
	for start := time.Now(); !done(); _ = unix.Nanosleep(&pause, nil) {
		if time.Since(start) > patience {
			return fmt.Errorf("refill a terminal: %w", unix.ETIMEDOUT)
		}
	}
	return nil
}
