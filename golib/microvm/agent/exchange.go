package agent

import (
	"context"
	"errors"
	"io"
	"math"
	"time"

	"deltabox/golib/api/call"
	"deltabox/golib/fault"
	"deltabox/golib/microvm/link"
	"deltabox/golib/microvm/protocol"
)

const progressEvery = 50 * time.Millisecond

// exchange is one request, and the stream that it is answered on.
type exchange struct {
	*host
	protocol.Request
	stream *link.Stream
}

// A handler reads a call's arguments and starts it, without blocking. What it gives waits for the result.
type handler func(*exchange) (finish func() (any, error), err error)

var handlers = map[string]handler{}

// handle declares a call that start begins in the host's order, and the function that it gives ends.
func handle[Arguments, Result any](method protocol.Method[Arguments, Result], start func(*exchange, Arguments) func() (Result, error)) {
	handlers[string(method)] = func(x *exchange) (func() (any, error), error) {
		var arguments Arguments
		if err := protocol.Read(x.stream, math.MaxUint32, &arguments); err != nil {
			return nil, err
		}
		finish := start(x, arguments)
		return func() (any, error) { return finish() }, nil
	}
}

// handleCall is handle for a call of the API's.
func handleCall[Arguments, Result any](method protocol.Method[Arguments, Result], start func(*exchange, Arguments) *call.Call[Result]) {
	handle(method, func(x *exchange, arguments Arguments) func() (Result, error) {
		started := start(x, arguments)
		return func() (Result, error) { return follow(x, started) }
	})
}

// serve starts the calls in the order in which the host made them.
func (h *host) serve() {
	for {
		stream, err := h.link.Accept()
		if err != nil {
			return
		}
		x := &exchange{host: h, stream: stream}
		var finish func() (any, error)
		if err = protocol.Read(stream, protocol.Small, &x.Request); err == nil && handlers[x.Method] != nil {
			finish, err = handlers[x.Method](x)
		}
		if finish == nil || err != nil {
			stream.Reset()
			continue
		}
		fault.Go(func() { x.answer(finish()) }, func(err error) { x.answer(nil, err) })
	}
}

// busy makes a call of one of the backend's methods that wait.
func busy[T any](x *exchange, urgent bool, work func(context.Context, call.Progress) (T, error)) *call.Call[T] {
	return call.Go(x.backend.Busy(urgent), work)
}

// follow passes on a call's output and progress, and the host's wish to cancel it.
func follow[T any](x *exchange, c *call.Call[T]) (T, error) {
	fault.Go(func() {
		if _, err := x.stream.Read(make([]byte, 1)); errors.Is(err, io.EOF) {
			c.Cancel()
		} else {
			c.Abandon()
		}
	}, nil)
	patience := call.Forever
	if x.Method == string(protocol.Save) || x.Method == string(protocol.Load) {
		patience = progressEvery
	}
	for {
		// A failed write means a reset, which abandons the call.
		switch event, happened := c.Poll(patience); {
		case !happened:
			done, total := c.Progress()
			_ = protocol.Write(x.stream, protocol.Reply{Progress: &[2]int64{done, total}})
		case !event.Done:
			_ = protocol.Write(x.stream, protocol.Reply{Piece: &event.Piece})
		default:
			return event.Value, event.Err
		}
	}
}

// answer ends the exchange.
func (x *exchange) answer(result any, err error) {
	defer x.stream.Close()
	var message []byte
	if err == nil {
		message, err = protocol.Encode(result) // it may be too large
	}
	if err != nil {
		_ = protocol.Write(x.stream, protocol.Failed(err))
	} else if protocol.Write(x.stream, protocol.Reply{Done: true}) == nil {
		_, _ = x.stream.Write(message)
	}
}
