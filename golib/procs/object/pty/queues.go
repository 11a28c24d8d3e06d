package pty

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// lineBuffer is how much the line discipline holds. More waits behind it, unprocessed.
	lineBuffer = 4095

	endOfFile, stopKey, quoteKey = 0x04, 0x13, 0x16
)

// input is what the slave has not read.
type input struct {
	// lines is what each read would give in canonical mode. An empty one is an end of file.
	lines [][]byte `stored:"lines"`
	// rest is the line being typed, or everything in the other modes.
	rest []byte `stored:"rest"`
}

// flow says why output is suspended, which decides what resumes it.
type flow int

const (
	flowing flow = iota
	stoppedByKey
	stoppedByCall
)

func (s *State) canonical() bool { return s.termios.Lflag&(unix.ICANON|unix.EXTPROC) == unix.ICANON }

// readQueues takes the unread data out and puts it back, since a terminal has no peek.
// It first makes sure that all of it can go back.
func (p Pair) readQueues(s *State) (err error) {
	Shows(p.Slave, unix.POLLIN)
	Shows(p.Master, unix.POLLIN)
	room := lineBuffer - 3 // PARMRK reserves these
	if s.canonical() {
		room -= 1024 // a line that is not complete is not counted
	}
	if Number(p.Slave, unix.TIOCINQ) >= room {
		return Unreadable("more unread input than its line discipline has processed")
	}
	if p.Pumped {
		if err := p.awaitPump(); err != nil {
			return Unreadable("output that the host has not read")
		}
	} else if s.termios.Oflag&unix.OPOST == 0 && Number(p.Master, unix.TIOCINQ) >= lineBuffer && !Shows(p.Slave, unix.POLLOUT) {
		return Unreadable("a full queue of raw output") // which can overrun the kernel's limit
	}
	flags, err := unix.FcntlInt(uintptr(p.Master), unix.F_GETFL, 0)
	if err != nil {
		return err
	}
	if err := errors.Join(unix.SetNonblock(p.Master, true), p.set(unix.TIOCPKT, false)); err != nil {
		return err
	}
	// Input comes first, since the last of it may yet be echoed.
	if err = p.takeInput(s); !p.Pumped {
		s.output = slices.Concat(readAll(p.Master, false)...)
	}
	return errors.Join(err, p.resume(s), p.refill(s), p.set(unix.TIOCPKT, s.packet), unix.SetNonblock(p.Master, flags&unix.O_NONBLOCK != 0))
}

// awaitPump returns once a slave that cannot be written must have been stopped. The master looks empty for a moment
// after each read of a full line buffer, and three such reads make room in the fullest queue.
func (p Pair) awaitPump() error {
	emptied := 0
	return until(func() bool {
		if !Shows(p.Master, unix.POLLIN) {
			emptied++
		}
		return Shows(p.Slave, unix.POLLOUT) || emptied > 3
	})
}

func readAll(fd int, lines bool) (all [][]byte) {
	var buffer [lineBuffer + 1]byte
	for Shows(fd, unix.POLLIN) || !lines && Number(fd, unix.TIOCINQ) > 0 {
		n, err := unix.Read(fd, buffer[:])
		if err != nil && !errors.Is(err, unix.EINTR) || Shows(fd, unix.POLLERR) {
			break
		}
		if err == nil {
			all = append(all, slices.Clone(buffer[:n]))
		}
	}
	return all
}

func (p Pair) takeInput(s *State) error {
	if s.termios.Lflag&unix.ICANON == 0 {
		s.input.rest = slices.Concat(readAll(p.Slave, false)...)
		return nil
	}
	if s.canonical() {
		s.input.lines = readAll(p.Slave, true)
	}
	raw := s.termios
	raw.Lflag &^= unix.ICANON
	if err := p.configure(raw); err != nil {
		return err
	}
	s.input.rest = slices.Concat(readAll(p.Slave, false)...)
	return p.configure(s.termios)
}

// resume notes whether output is suspended, which shows once its queue is empty, and lets it flow.
func (p Pair) resume(s *State) error {
	if Shows(p.Slave, unix.POLLOUT) {
		return nil
	}
	s.flow = stoppedByCall
	if err := unix.IoctlSetInt(p.Slave, unix.TCXONC, unix.TCOON); err != nil || Shows(p.Slave, unix.POLLOUT) {
		return err
	}
	s.flow = stoppedByKey
	return p.undoStopKey()
}

func (p Pair) undoStopKey() error {
	return errors.Join(unix.IoctlSetInt(p.Slave, unix.TCXONC, unix.TCOOFF), unix.IoctlSetInt(p.Slave, unix.TCXONC, unix.TCOON))
}

// refill writes both queues with all processing off: they have been through it once.
func (p Pair) refill(s *State) (err error) {
	if len(s.input.lines)+len(s.input.rest)+len(s.output) > 0 {
		plain := s.termios
		plain.Iflag, plain.Oflag, plain.Lflag = 0, 0, plain.Lflag&(unix.ICANON|unix.EXTPROC)
		err = errors.Join(p.configure(plain), p.refillInput(s, plain), p.refillOutput(s.output), p.configure(s.termios))
	}
	switch s.flow {
	case stoppedByCall:
		return errors.Join(err, unix.IoctlSetInt(p.Slave, unix.TCXONC, unix.TCOOFF))
	case stoppedByKey:
		return errors.Join(err, p.typeAndStop(nil, s.termios.Cc[unix.VSTOP]))
	}
	return err
}

func (p Pair) typeRaw(data []byte) error {
	if err := writeAll(p.Master, data); err != nil {
		return err
	}
	return until(func() bool { return Number(p.Slave, unix.TIOCINQ) >= min(len(data), lineBuffer) })
}

// typeAndStop ends with the stop key, whose effect shows that the kernel has processed all before it.
func (p Pair) typeAndStop(keys []byte, stop byte) error {
	if err := writeAll(p.Master, append(keys, stop)); err != nil {
		return err
	}
	return until(func() bool { return !Shows(p.Slave, unix.POLLOUT) })
}

func (p Pair) refillInput(s *State, plain unix.Termios) error {
	lines := s.input.lines
	if !s.canonical() {
		return p.typeRaw(s.input.rest)
	}
	endsLine := func(line []byte) bool {
		last := line[len(line)-1]
		return last == '\n' || last != 0 && (last == plain.Cc[unix.VEOL] || last == plain.Cc[unix.VEOL2])
	}
	// What was typed ahead of a switch to canonical mode is a line with no end mark.
	if len(lines) > 0 && len(lines[0]) > 0 && !endsLine(lines[0]) {
		raw := plain
		raw.Lflag = 0
		if err := errors.Join(p.configure(raw), p.typeRaw(lines[0])); err != nil {
			return err
		}
		lines = lines[1:]
	}
	var keys []byte
	quote := func(text []byte) {
		for _, key := range text {
			keys = append(keys, quoteKey, key)
		}
	}
	for _, line := range lines {
		if len(line) > 0 && endsLine(line) {
			quote(line[:len(line)-1])
			keys = append(keys, line[len(line)-1])
		} else {
			quote(line)
			keys = append(keys, endOfFile)
		}
	}
	quote(s.input.rest)

	typing := unix.Termios{Iflag: unix.IXON, Cflag: plain.Cflag, Lflag: unix.ICANON | unix.IEXTEN, Ispeed: plain.Ispeed, Ospeed: plain.Ospeed}
	typing.Cc[unix.VEOF], typing.Cc[unix.VSTOP], typing.Cc[unix.VLNEXT] = endOfFile, stopKey, quoteKey
	typing.Cc[unix.VEOL], typing.Cc[unix.VEOL2] = plain.Cc[unix.VEOL], plain.Cc[unix.VEOL2]
	if err := p.configure(typing); err != nil || len(keys) == 0 {
		return err
	}
	return errors.Join(p.typeAndStop(keys, stopKey), p.undoStopKey())
}

// refillOutput packs the queue at least as tightly as any writer can have. The kernel adds a buffer
// of any size while it is within its limit, so small ones come first and the largest last.
func (p Pair) refillOutput(data []byte) error {
	const smallBuffer, largestBuffer = 256, 2 * 1792
	for len(data) > largestBuffer {
		size := min(smallBuffer, len(data)-largestBuffer)
		if err := writeAll(p.Slave, data[:size]); err != nil {
			return err
		}
		data = data[size:]
	}
	return writeAll(p.Slave, data)
}

func writeAll(fd int, data []byte) (err error) {
	timeout := until(func() bool {
		for len(data) > 0 && err == nil {
			var n int
			if n, err = unix.Write(fd, data); err == nil {
				data = data[n:]
			}
		}
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
			err = nil
			return false
		}
		return true
	})
	return errors.Join(err, timeout)
}
