// Package channel pumps the host's ends of one generation's pipes.
//
// Bytes move only under the owner's lock and never block there. So at any instant each byte is either in a
// pipe, where the process driver finds it, or in the owner's state, and a checkpoint can take both.
package channel

import (
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
)

// Owner receives what happens on the channels, with its lock held.
type Owner interface {
	// Received must copy what it keeps of data.
	Received(id driver.ChannelID, data []byte)
	// Ended reports that nothing inside can write to an output channel any more.
	Ended(id driver.ChannelID)
	// Emptied reports that nothing more waits on a channel: an input's queue has gone, or an output has ended.
	Emptied(id driver.ChannelID)
	// Failed reports a panic in a pump. The lock is not held.
	Failed(err error)
}

// Saved is the host's side of the open channels, as a checkpoint keeps it.
type Saved map[driver.ChannelID]Side

// Side is the host's side of one channel.
type Side struct {
	Input    bool   `stored:"Input"`
	Unsent   []byte `stored:"Unsent"`
	Closing  bool   `stored:"Closing"` // close once Unsent has gone
	Terminal bool   `stored:"Terminal"`
	Disowned bool   `stored:"Disowned"`
}

// Set is the open channels. Except where noted, its methods need the owner's lock.
type Set struct {
	lock      sync.Locker
	owner     Owner
	ends      map[driver.ChannelID]*end
	suspended bool
	begun     bool // it has been resumed at some time
	resumed   *sync.Cond
}

type end struct {
	Side
	id       driver.ChannelID
	file     *os.File
	fd       int // valid until closed
	closed   bool
	held     bool        // its pump waits, and so will the writers
	flushing bool        // a goroutine waits for room in the pipe
	watcher  sync.Mutex  // held, before the owner's lock, by whoever is about to read
	mayEnd   atomic.Bool // a hang-up is news to its pump
	typing
}

// A pipe holds at most this much unless root has raised pipe-max-size.
const largestPipe = 1 << 20

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// NewSet makes an empty set.
func NewSet(lock sync.Locker, owner Owner) *Set {
	return &Set{lock: lock, owner: owner, ends: map[driver.ChannelID]*end{}, resumed: sync.NewCond(lock)}
}

// Attach takes over files as the channels that sides describes. A side with no file has ended.
func (s *Set) Attach(sides Saved, files driver.Channels) {
	for id, file := range files {
		if _, wanted := sides[id]; !wanted {
			_ = file.Close()
		}
	}
	var ended []driver.ChannelID
	for id, side := range sides {
		file := files[id]
		if file == nil {
			if !side.Input {
				ended = append(ended, id)
			}
			continue
		}
		e := &end{Side: side, id: id, file: file, fd: -1}
		control(file, func(fd int) { e.fd = fd })
		s.ends[id] = e
		e.mayEnd.Store(!side.Terminal || side.Disowned)
		if side.Input {
			s.flush(e)
		} else {
			s.pumpOutput(e)
		}
	}
	for _, id := range ended {
		s.owner.Ended(id)
	}
}

// IsOpen reports whether a channel can still carry bytes.
func (s *Set) IsOpen(id driver.ChannelID) bool { return s.ends[id] != nil && !s.ends[id].Closing }

// Unsent is how many bytes wait for room in an input channel.
func (s *Set) Unsent(id driver.ChannelID) int {
	if e := s.ends[id]; e != nil {
		return len(e.Unsent)
	}
	return 0
}

// Send queues data on an input channel. It is dropped if the channel is not open.
func (s *Set) Send(id driver.ChannelID, data []byte) {
	if s.IsOpen(id) {
		e := s.ends[id]
		e.Unsent = append(e.Unsent, data...)
		s.flush(e)
	}
}

// CloseInput closes an input channel once its queue has gone.
func (s *Set) CloseInput(id driver.ChannelID) {
	if e := s.ends[id]; e != nil {
		e.Closing = true
		s.flush(e)
	}
}

// DropInput closes an input channel, and forgets its queue.
func (s *Set) DropInput(id driver.ChannelID) {
	if e := s.ends[id]; e != nil {
		e.Unsent = nil
		s.CloseInput(id)
	}
}

// Drain delivers all that an output channel held when it was called.
func (s *Set) Drain(id driver.ChannelID) {
	if e := s.ends[id]; e != nil {
		s.read(e, largestPipe)
	}
}

// Hold stops the pumping of an output channel, or lets it go on. Drain and a pause read it all the same.
func (s *Set) Hold(id driver.ChannelID, held bool) {
	if e := s.ends[id]; e != nil && e.held != held {
		if e.held = held; !held {
			s.resumed.Broadcast()
		}
	}
}

// Suspend stops all pumping and closing until Resume, and lists the open channels.
func (s *Set) Suspend() []driver.ChannelID {
	s.suspended = true
	s.resumed.Broadcast() // a terminal that is held must now be read
	open := make([]driver.ChannelID, 0, len(s.ends))
	for id, e := range s.ends {
		if open = append(open, id); e.Terminal && e.Input {
			unread(e.fd) // a key's signal must be sent before the processes are recorded
		}
	}
	slices.Sort(open)
	return open
}

// DrainAll empties every output channel. The writers must have stopped.
func (s *Set) DrainAll() {
	for _, e := range s.ends {
		for !e.Input && s.read(e, largestPipe) {
			continue
		}
	}
}

// Save copies the host's side of the channels.
func (s *Set) Save() Saved {
	saved := make(Saved, len(s.ends))
	for id, e := range s.ends {
		side := e.Side
		side.Unsent = slices.Clip(side.Unsent)
		saved[id] = side
	}
	return saved
}

// Resume undoes Suspend.
func (s *Set) Resume() {
	s.suspended, s.begun = false, true
	s.resumed.Broadcast()
	for _, e := range s.ends {
		if e.Input {
			s.flush(e)
		}
	}
}

// Close closes every channel, and reports nothing to the owner.
func (s *Set) Close() {
	for _, e := range s.ends {
		s.close(e)
	}
	s.resumed.Broadcast()
}

func (s *Set) close(e *end) {
	e.closed = true
	delete(s.ends, e.id)
	_ = e.file.Close()
}

// read delivers about limit bytes at most, and reports whether the pipe may hold more.
func (s *Set) read(e *end, limit int) bool {
	buffer, _ := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buffer)
	for limit > 0 && !e.closed {
		n, err := unix.Read(e.fd, buffer[:])
		switch {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.EAGAIN):
			return false
		case n > 0:
			limit -= n
			s.owner.Received(e.id, buffer[:n])
		case s.suspended || !e.mayEnd.Load():
			return false // the end of file will still be there afterwards
		default:
			s.close(e)
			s.owner.Ended(e.id)
			s.owner.Emptied(e.id)
		}
	}
	return !e.closed
}

func (s *Set) flush(e *end) {
	if s.suspended {
		return
	}
	if e.Terminal {
		s.typeUnsent(e)
		return
	}
	for len(e.Unsent) > 0 {
		n, err := unix.Write(e.fd, e.Unsent)
		switch {
		case err == nil:
			e.Unsent = e.Unsent[n:]
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.EAGAIN):
			s.flushLater(e)
			return
		default: // no reader is left
			e.Unsent, e.Closing = nil, true
		}
	}
	s.sent(e)
}

func (s *Set) sent(e *end) {
	if e.Unsent = nil; e.Closing {
		s.close(e)
	}
	s.owner.Emptied(e.id)
}
