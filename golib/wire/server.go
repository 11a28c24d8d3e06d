package wire

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/log"
)

// Server is the helper's end. Register every method before Serve.
type Server struct {
	stream   *stream
	handlers map[string]decodeFunc
	forward  func(log.Record)
}

// decodeFunc reads a request's body and returns the work that answers it, if any is left.
type decodeFunc func(context.Context) (work func() (reply any, fds []int, err error), err error)

// NewServer takes over one end of a socket pair.
func NewServer(socket *os.File) (*Server, error) {
	s, err := newStream(socket)
	if err != nil {
		return nil, err
	}
	return &Server{stream: s, handlers: map[string]decodeFunc{}}, nil
}

// ForwardLog sends this program's log to the client, from the first request on.
func (s *Server) ForwardLog(program string) {
	s.forward = func(record log.Record) {
		record.Program = program
		_ = s.stream.send(header{Log: &record}, nil, nil) // it fails only once the client has gone
	}
}

// Handle registers a handler. Each request runs in a goroutine of its own, and is a step in the log.
func (m Method[Request, Reply]) Handle(s *Server, handler func(Request) (Reply, error)) {
	m.HandleWithContext(s, func(_ context.Context, request Request) (Reply, error) { return handler(request) })
}

// HandleWithContext is Handle for a handler that logs. Its context names the sandbox, and never ends.
func (m Method[Request, Reply]) HandleWithContext(s *Server, handler func(context.Context, Request) (Reply, error)) {
	m.HandleWithFiles(s, func(ctx context.Context, request Request) (Reply, []int, error) {
		reply, err := handler(ctx, request)
		return reply, nil, err
	})
}

// NoReply adapts a handler that gives only an error.
func NoReply[Request any](handler func(Request) error) func(Request) (None, error) {
	return func(request Request) (None, error) { return false, handler(request) }
}

// HandleWithFiles is HandleWithContext for a handler that returns descriptors. The server closes them once sent.
func (m Method[Request, Reply]) HandleWithFiles(s *Server, handler func(context.Context, Request) (Reply, []int, error)) {
	s.handlers[string(m)] = func(ctx context.Context) (func() (any, []int, error), error) {
		var request Request
		err := s.stream.decoder.Decode(&request)
		return func() (reply any, fds []int, err error) {
			defer log.Step(ctx, string(m))(&err)
			defer fault.Recover(&err)
			return handler(ctx, request)
		}, err
	}
}

// HandleInOrder registers a handler for notifications. It runs before any later request, and must not block.
func (m Method[Request, Reply]) HandleInOrder(s *Server, handler func(Request)) {
	s.handlers[string(m)] = func(ctx context.Context) (_ func() (any, []int, error), err error) {
		var request Request
		if err = s.stream.decoder.Decode(&request); err == nil {
			defer log.Step(ctx, string(m))(nil)
			defer fault.Recover(new(error)) // it is logged, and the other sandboxes go on
			handler(request)
		}
		return nil, err
	}
}

// Serve answers requests until the engine's end closes.
func (s *Server) Serve() error {
	for level := (*slog.Level)(nil); ; {
		var head header
		if err := s.stream.decoder.Decode(&head); err != nil {
			return err
		}
		if s.forward != nil && (level == nil || *level != head.Level) {
			level = &head.Level
			log.SetReader(head.Level, s.forward)
		}
		decode, known := s.handlers[head.Method]
		if !known {
			return fmt.Errorf("unknown method %q: the helper and the library are of different versions", head.Method)
		}
		ctx := log.WithSandbox(context.Background(), head.Sandbox)
		work, err := decode(ctx)
		if err != nil {
			return err
		}
		if work != nil {
			go s.answer(ctx, head, work)
		}
	}
}

func (s *Server) answer(ctx context.Context, request header, work func() (any, []int, error)) {
	reply, fds, err := work()
	switch {
	case request.Call == 0:
		log.Failure(ctx, request.Method, err)
	case err != nil:
		_ = s.stream.send(header{Call: request.Call, Error: fault.From(err)}, nil, nil)
	default:
		_ = s.stream.send(header{Call: request.Call}, reply, fds)
	}
	for _, fd := range fds {
		unix.Close(fd)
	}
}
