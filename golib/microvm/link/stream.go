package link

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// Stream behaves as a TCP connection does, except that a write has no deadline.
type Stream struct {
	link *Link
	id   uint32

	// The link's lock guards the rest.
	changed         sync.Cond
	unread          bytes.Buffer
	credit, allowed int // what this side, and the peer, may still send
	owed            int // read, and not yet granted again
	deadline        time.Time
	alarm           *time.Timer

	ended, closed, resets bool // this side
	peerEnded, peerClosed bool
}

func (s *Stream) take(kind byte, size int, data []byte) error {
	defer s.changed.Broadcast()
	switch kind {
	case dataFrame:
		if s.allowed -= size; s.allowed < 0 {
			return errors.New("it sent more than it was allowed")
		}
		s.unread.Write(data)
	case creditFrame:
		s.credit = min(s.credit+size, window)
	case endFrame:
		s.peerEnded = true
	case closeFrame:
		s.peerClosed = true
	}
	return nil
}

// Read gives what has arrived before it reports an end or a failure.
func (s *Stream) Read(into []byte) (int, error) {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	for {
		switch {
		case s.closed:
			return 0, net.ErrClosed
		case !s.deadline.IsZero() && !time.Now().Before(s.deadline):
			return 0, os.ErrDeadlineExceeded
		case s.unread.Len() > 0:
			count, _ := s.unread.Read(into)
			if s.owed += count; s.owed >= window/2 {
				s.link.post(creditFrame, s.id, s.owed, nil)
				s.allowed, s.owed = s.allowed+s.owed, 0
			}
			return count, nil
		case s.peerEnded:
			return 0, io.EOF
		case s.peerClosed:
			return 0, syscall.ECONNRESET
		case s.link.err != nil:
			return 0, s.link.err
		}
		s.changed.Wait()
	}
}

// Write waits while the peer has a window of it unread.
func (s *Stream) Write(data []byte) (written int, err error) {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	for written < len(data) {
		switch {
		case s.closed || s.ended:
			return written, net.ErrClosed
		case s.peerClosed:
			return written, syscall.EPIPE
		case s.link.err != nil:
			return written, s.link.err
		case s.credit == 0:
			s.changed.Wait()
		case len(s.link.queue) > queueRoom:
			s.link.changed.Wait()
		default:
			count := min(len(data)-written, s.credit, maxData)
			s.link.post(dataFrame, s.id, count, data[written:written+count])
			s.credit, written = s.credit-count, written+count
		}
	}
	return written, nil
}

// CloseWrite gives the peer an end of file.
func (s *Stream) CloseWrite() error {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	s.end()
	return nil
}

func (s *Stream) end() {
	if !s.ended && !s.closed {
		s.ended = true
		s.link.post(endFrame, s.id, 0, nil)
		s.changed.Broadcast()
	}
}

// Close may be repeated.
func (s *Stream) Close() error {
	l := s.link
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.closed {
		return nil
	}
	if !s.resets {
		s.end()
	}
	s.closed = true
	l.post(closeFrame, s.id, 0, nil)
	delete(l.streams, s.id)
	if l.isTheirs(s.id) {
		l.theirs--
	}
	s.changed.Broadcast()
	return nil
}

// SetLinger, with zero, makes Close a reset.
func (s *Stream) SetLinger(seconds int) error {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	s.resets = seconds == 0
	return nil
}

// Reset closes it, so that the peer gets an error in place of an end of file.
func (s *Stream) Reset() {
	_ = s.SetLinger(0)
	s.Close()
}

// SetReadDeadline is net.Conn's.
func (s *Stream) SetReadDeadline(deadline time.Time) error {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	if s.alarm != nil {
		s.alarm.Stop()
	}
	if s.deadline = deadline; !deadline.IsZero() {
		s.alarm = time.AfterFunc(time.Until(deadline), func() {
			s.link.mu.Lock()
			defer s.link.mu.Unlock()
			s.changed.Broadcast()
		})
	}
	return nil
}

// SetDeadline sets that of reads.
func (s *Stream) SetDeadline(deadline time.Time) error { return s.SetReadDeadline(deadline) }

// SetWriteDeadline is not supported.
func (s *Stream) SetWriteDeadline(time.Time) error { return os.ErrNoDeadline }

// LocalAddr is net.Conn's.
func (s *Stream) LocalAddr() net.Addr { return &net.UnixAddr{Net: "link"} }

// RemoteAddr is net.Conn's.
func (s *Stream) RemoteAddr() net.Addr { return s.LocalAddr() }
