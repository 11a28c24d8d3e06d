package wire

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
)

// Server is the helper's end. Register every method before Serve.
type Server struct {
	stream   *stream
	handlers map[string]decodeFunc
}

// decodeFunc reads a request's body and returns the work that answers it, if any is left.
type decodeFunc func() (work func() (reply any, fds []int, err error), err error)

// NewServer takes over one end of a socket pair.
func NewServer(socket *os.File) (*Server, error) {
	s, err := newStream(socket)
	if err != nil {
		return nil, err
	}
	return &Server{stream: s, handlers: map[string]decodeFunc{}}, nil
}

// Handle registers a handler. Each request runs in a goroutine of its own.
func (m Method[Request, Reply]) Handle(s *Server, handler func(Request) (Reply, error)) {
	m.HandleWithFiles(s, func(request Request) (Reply, []int, error) {
		reply, err := handler(request)
		return reply, nil, err
	})
}

// NoReply adapts a handler that gives only an error.
func NoReply[Request any](handler func(Request) error) func(Request) (None, error) {
	return func(request Request) (None, error) { return false, handler(request) }
}

// HandleWithFiles registers a handler that returns descriptors. The server closes them once sent.
func (m Method[Request, Reply]) HandleWithFiles(s *Server, handler func(Request) (Reply, []int, error)) {
	s.handlers[string(m)] = func() (func() (any, []int, error), error) {
		var request Request
		err := s.stream.decoder.Decode(&request)
		return func() (reply any, fds []int, err error) {
			defer fault.Recover(&err)
			return handler(request)
		}, err
	}
}

// HandleInOrder registers a handler for notifications. It runs before any later request, and must not block.
func (m Method[Request, Reply]) HandleInOrder(s *Server, handler func(Request)) {
	s.handlers[string(m)] = func() (func() (any, []int, error), error) {
		var request Request
		err := s.stream.decoder.Decode(&request)
		if err == nil {
			handler(request)
		}
		return nil, err
	}
}

// Serve answers requests until the engine's end closes.
func (s *Server) Serve() error {
	for {
		var head header
		if err := s.stream.decoder.Decode(&head); err != nil {
			return err
		}
		decode, known := s.handlers[head.Method]
		if !known {
			return fmt.Errorf("unknown method %q: the helper and the library are of different versions", head.Method)
		}
		work, err := decode()
		if err != nil {
			return err
		}
		if work != nil {
			go s.answer(head.Call, work)
		}
	}
}

func (s *Server) answer(call uint64, work func() (any, []int, error)) {
	reply, fds, err := work()
	switch {
	case call == 0:
	case err != nil:
		_ = s.stream.send(header{Call: call, Error: fault.From(err)}, nil, nil)
	default:
		_ = s.stream.send(header{Call: call}, reply, fds)
	}
	for _, fd := range fds {
		unix.Close(fd)
	}
}
