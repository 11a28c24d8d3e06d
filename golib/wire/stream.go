// Package wire carries typed calls and descriptors between the engine and its helper.
package wire

import (
	"bufio"
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/log"
)

// maxRights is the kernel's SCM_MAX_FD.
const maxRights = 253

// header comes before each body.
type header struct {
	Call   uint64 // zero when no reply is wanted
	Method string
	Files  int          // if there are any, the body is followed by how many of them could not be sent
	Error  *fault.Error // a failed reply has no body

	// A request says which sandbox it is for, and from which level on the client wants the server's log.
	Sandbox string
	Level   slog.Level
	// Log makes the message a record of the server's, with no body.
	Log *log.Record
}

// stream frames gob values on a Unix stream socket. gob, unlike JSON, keeps names that are not UTF-8.
type stream struct {
	socket *net.UnixConn

	sending sync.Mutex // guards encoder and pending
	encoder *gob.Encoder
	pending bytes.Buffer

	// Only the reading goroutine touches these.
	decoder  *gob.Decoder
	control  []byte
	received []int
}

func newStream(socket *os.File) (*stream, error) {
	defer socket.Close()
	conn, err := net.FileConn(socket)
	if err != nil {
		return nil, fmt.Errorf("open the helper's socket: %w", err)
	}
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		conn.Close()
		return nil, errors.New("the helper's socket is not a Unix socket")
	}
	s := &stream{socket: unixConn, control: make([]byte, unix.CmsgSpace(4*maxRights))}
	s.encoder = gob.NewEncoder(&s.pending)
	s.decoder = gob.NewDecoder(bufio.NewReaderSize(s, 64<<10))
	return s, nil
}

// send writes one message. It does not close fds.
func (s *stream) send(head header, body any, fds []int) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	defer s.pending.Reset()
	head.Files = len(fds)
	err := s.encoder.Encode(head)
	if err == nil && head.Error == nil && head.Log == nil {
		err = s.encoder.Encode(body)
	}
	data := s.pending.Bytes()
	if err == nil && len(fds) > 0 {
		data, err = s.sendWithFiles(fds)
	}
	if err == nil && len(data) > 0 {
		_, err = s.socket.Write(data)
	}
	if err != nil {
		s.socket.Close() // half a message cannot be taken back
	}
	return err
}

// sendWithFiles sends the descriptors on the start of the pending message, and gives the rest of that.
func (s *stream) sendWithFiles(fds []int) (rest []byte, err error) {
	body, sent := s.pending.Len(), 0
	if err := s.encoder.Encode(0); err != nil {
		return nil, err
	}
	for len(fds) > 0 {
		// Each batch needs a byte to ride on.
		carrier, batch := s.pending.Bytes()[sent:], fds[:min(len(fds), maxRights)]
		if len(fds) > maxRights {
			carrier = carrier[:1]
		}
		n, _, err := s.socket.WriteMsgUnix(carrier, unix.UnixRights(batch...), nil)
		if errors.Is(err, unix.ETOOMANYREFS) { // a workload can use up the user's quota of descriptors in flight
			s.pending.Truncate(body)
			err = s.encoder.Encode(len(fds))
			return s.pending.Bytes()[sent:], err
		} else if err != nil {
			return nil, err
		}
		sent, fds = sent+n, fds[len(batch):]
	}
	return s.pending.Bytes()[sent:], nil
}

// Read feeds the decoder, and queues the descriptors that arrive on the way.
func (s *stream) Read(buffer []byte) (int, error) {
	n, controlSize, flags, _, err := s.socket.ReadMsgUnix(buffer, s.control)
	if err != nil {
		return 0, err
	}
	messages, err := unix.ParseSocketControlMessage(s.control[:controlSize])
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i])
		s.received = append(s.received, fds...)
	}
	if flags&unix.MSG_CTRUNC != 0 {
		// The kernel dropped what did not fit under RLIMIT_NOFILE. Only the end of a read carries
		// descriptors, so marking the gap keeps later messages in step.
		s.received = append(s.received, lost)
	}
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

const lost = -1

// takeFiles gives the descriptors of the message just decoded.
func (s *stream) takeFiles(count, unsent int) ([]*os.File, error) {
	var files []*os.File
	count -= unsent
	for len(files) < count && len(s.received) > 0 {
		fd := s.received[0]
		s.received = s.received[1:]
		if fd == lost {
			break
		}
		files = append(files, os.NewFile(uintptr(fd), "sandbox"))
	}
	if len(files) < count {
		CloseFiles(files)
		return nil, fault.New(fault.LimitExceeded, "receive descriptors from the helper: %w", unix.EMFILE)
	}
	if unsent > 0 {
		CloseFiles(files)
		return nil, fault.New(fault.LimitExceeded,
			"receive descriptors from the helper: this user's programs have more in flight on their sockets than ulimit -n: %w", unix.ETOOMANYREFS)
	}
	return files, nil
}

// CloseFiles closes each file.
func CloseFiles(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}
