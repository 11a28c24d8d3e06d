// Package link carries many streams over one connection, which can be exchanged for another without their noticing.
//
// Firecracker closes every vsock connection at a snapshot, in the machine that goes on too. And a proxied connection
// must tell a reset from an end. The multiplexers at hand do neither. Whatever the peer sends, a link's memory is bounded.
package link

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"

	"deltabox/golib/fault"
)

// A frame is a kind, a stream's number and a size. Only data has that many bytes after it.
const (
	openFrame = iota + 1
	dataFrame
	creditFrame // the peer may send that many more bytes
	endFrame    // no more data follows
	closeFrame  // the stream has gone; without an end before it, this is a reset
	parkFrame   // the last frame on this connection

	headerSize = 9
	maxData    = 64 << 10
	window     = 256 << 10
	// Data waits beyond queueRoom. Other frames never wait, and pass queueLimit only if the peer does not read.
	queueRoom, queueLimit = 256 << 10, 16 << 20
)

// Side keeps the two ends from choosing the same number.
type Side uint32

// The sides.
const (
	Host  Side = 1
	Guest Side = 2
)

// Link is safe for concurrent use.
type Link struct {
	accepted chan *Stream
	done     chan struct{}

	mu      sync.Mutex // guards the rest, and its streams
	changed sync.Cond
	conn    net.Conn
	pumps   int // of conn's two directions, those that have not parked
	parking bool
	queue   []byte
	streams map[uint32]*Stream
	next    uint32
	theirs  int // the peer's streams that this side has not closed
	err     error
}

// New makes a link that refuses the peer's streams while it has limit of them. Attach starts it.
func New(side Side, limit int) *Link {
	l := &Link{accepted: make(chan *Stream, limit), done: make(chan struct{}), streams: map[uint32]*Stream{}, next: uint32(side)}
	l.changed.L = &l.mu
	return l
}

// Attach takes over a connection. The link must be new or parked.
func (l *Link) Attach(conn net.Conn) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.parking && l.pumps > 0 && l.err == nil {
		l.changed.Wait()
	}
	if l.err != nil || l.pumps > 0 {
		conn.Close()
		return errors.Join(l.err, errors.New("the link is not parked"))
	}
	if l.conn != nil {
		l.conn.Close()
	}
	l.conn, l.pumps, l.parking = conn, 2, false
	for _, pump := range []func(net.Conn) error{l.send, l.receive} {
		fault.Go(func() {
			if err := pump(conn); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
				l.Fail(errors.New("the connection has closed")) // a stream's reader would take those for the end of its data
			} else if err != nil {
				l.Fail(err)
			}
			l.mu.Lock()
			defer l.mu.Unlock()
			l.pumps--
			l.changed.Broadcast()
		}, l.Fail)
	}
	return nil
}

// Park returns once each side has read all that the other sent, and closes the connection. Streams then wait for Attach.
func (l *Link) Park() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.parking = true
	l.changed.Broadcast()
	for l.pumps > 0 && l.err == nil {
		l.changed.Wait()
	}
	l.conn.Close()
	return l.err
}

// Fail ends the link and its streams. The first reason stays.
func (l *Link) Fail(reason error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fail(reason)
}

// Failed reports whether the link has ended.
func (l *Link) Failed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err != nil
}

func (l *Link) fail(reason error) {
	if l.err != nil {
		return
	}
	l.err = reason
	if l.conn != nil {
		l.conn.Close()
	}
	for _, s := range l.streams {
		s.changed.Broadcast()
	}
	l.changed.Broadcast()
	close(l.done)
}

// Open makes a stream, without waiting. The peer accepts them in this order.
func (l *Link) Open() *Stream {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.next += 2; l.streams[l.next] != nil; {
		l.next += 2
	}
	l.post(openFrame, l.next, 0, nil)
	return l.add(l.next)
}

// Accept waits for a stream that the peer has opened.
func (l *Link) Accept() (*Stream, error) {
	select {
	case s := <-l.accepted:
		return s, nil
	case <-l.done:
		return nil, l.err
	}
}

func (l *Link) add(id uint32) *Stream {
	s := &Stream{link: l, id: id, credit: window, allowed: window}
	s.changed.L = &l.mu
	l.streams[id] = s
	return s
}

func (l *Link) isTheirs(id uint32) bool { return id%2 != l.next%2 }

func header(to []byte, kind byte, id uint32, size int) []byte {
	return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(append(to, kind), id), uint32(size))
}

// post needs the lock.
func (l *Link) post(kind byte, id uint32, size int, data []byte) {
	if len(l.queue) > queueLimit {
		l.fail(errors.New("it does not read what it is sent"))
	}
	if l.err == nil {
		l.queue = append(header(l.queue, kind, id, size), data...)
		l.changed.Broadcast()
	}
}

func (l *Link) send(conn net.Conn) error {
	var batch []byte
	for last := false; !last; {
		l.mu.Lock()
		for len(l.queue) == 0 && !l.parking && l.err == nil {
			l.changed.Wait()
		}
		batch, l.queue, last = l.queue, batch[:0], l.parking || l.err != nil
		l.changed.Broadcast()
		l.mu.Unlock()
		if last {
			batch = header(batch, parkFrame, 0, 0)
		}
		if _, err := conn.Write(batch); err != nil {
			return err
		}
	}
	return nil
}

func (l *Link) receive(conn net.Conn) error {
	reader, buffer := bufio.NewReaderSize(conn, maxData), make([]byte, maxData)
	for kind := byte(0); kind != parkFrame; {
		if _, err := io.ReadFull(reader, buffer[:headerSize]); err != nil {
			return err
		}
		id, size := binary.LittleEndian.Uint32(buffer[1:]), int(binary.LittleEndian.Uint32(buffer[5:]))
		var data []byte
		if kind = buffer[0]; kind == dataFrame {
			if size > maxData {
				return fmt.Errorf("it sent a frame of %d bytes", size)
			}
			data = buffer[:size]
			if _, err := io.ReadFull(reader, data); err != nil {
				return err
			}
		}
		if err := l.take(kind, id, size, data); err != nil {
			return err
		}
	}
	return nil
}

func (l *Link) take(kind byte, id uint32, size int, data []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch s := l.streams[id]; {
	case kind < openFrame || kind > parkFrame:
		return fmt.Errorf("it sent a frame of the unknown kind %d", kind)
	case kind == parkFrame:
		l.parking = true
		l.changed.Broadcast()
	case kind == openFrame && (s != nil || !l.isTheirs(id)):
		return fmt.Errorf("it opened stream %d, which is taken", id)
	case kind == openFrame && l.theirs == cap(l.accepted):
		l.post(closeFrame, id, 0, nil)
	case kind == openFrame:
		l.theirs++
		l.accepted <- l.add(id)
	case s != nil: // else this side has closed it
		return s.take(kind, size, data)
	}
	return l.err
}
