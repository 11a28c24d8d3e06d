package microvm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/engine/output"
	"deltabox/golib/fault"
	"deltabox/golib/microvm/link"
	"deltabox/golib/microvm/protocol"
)

// exchange is one call to an agent.
type exchange[Result any] struct {
	machine   *machine
	request   protocol.Request
	arguments any
	stream    *link.Stream

	// All of these are optional.
	scope    context.Context // its end abandons the call, with that cause
	options  api.RunOptions  // bound its time and its output
	output   func(stderr bool, data []byte, limit int)
	progress call.Progress
	send     func(io.Writer) error
	receive  func(io.Reader) error
}

// begin takes the call's place in the agent's order, and does not block. Follow it with finish, which the agent waits for.
func begin[Arguments, Result any](m *machine, method protocol.Method[Arguments, Result], subject string, arguments Arguments) *exchange[Result] {
	request := protocol.Request{Method: string(method), Subject: subject}
	return &exchange[Result]{machine: m, request: request, arguments: arguments, stream: m.link.Open(), scope: context.Background()}
}

// briefly is finish for the callers that cannot be interrupted.
func (x *exchange[Result]) briefly() (Result, error) { return x.within(x.machine.spec.Patience / 10) }

func (x *exchange[Result]) within(limit time.Duration) (Result, error) {
	scope, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	x.scope = scope
	return x.finish(context.Background())
}

// inBackground is finish for a call that only frees something. If it fails, so will the machine's next.
func (x *exchange[Result]) inBackground() {
	fault.Go(func() { _, _ = x.finish(context.Background()) }, nil)
}

// asCall is finish for the API.
func (x *exchange[Result]) asCall() *call.Call[Result] {
	c := call.New[Result](nil)
	x.output = c.Stream
	return c.Go(x.finish)
}

// run is finish for a call that gives nothing.
func (x *exchange[Result]) run(ctx context.Context) error {
	_, err := x.finish(ctx)
	return err
}

// finish sends the request and waits for its end. When ctx ends, the agent is asked to cancel the call.
// One that does not is given up on, as after a timeout.
func (x *exchange[Result]) finish(ctx context.Context) (none Result, _ error) {
	const longest = 100 * 365 * 24 * time.Hour
	defer x.stream.Reset()
	scope, abandon := context.WithCancelCause(x.scope)
	defer abandon(nil)
	defer context.AfterFunc(scope, x.stream.Reset)()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(x.machine.spec.Patience, func() { abandon(call.ErrCancelled) }) })()
	if x.options.Timeout > 0 {
		late := fault.New(fault.Internal, "the microVM has not ended the call, %v after its timeout", x.machine.spec.Patience)
		defer time.AfterFunc(min(x.options.Timeout, longest)+x.machine.spec.Patience, func() { abandon(late) }).Stop()
	}
	var result Result
	failure, err := x.converse(ctx, &result)
	switch {
	case err == nil && failure != nil:
		return none, believed(failure)
	case err == nil:
		return result, nil
	case scope.Err() != nil:
		return none, context.Cause(scope)
	case x.machine.link.Failed():
		<-x.machine.life.Done()
		return none, context.Cause(x.machine.life)
	case ctx.Err() != nil:
		return none, call.ErrCancelled
	case errors.As(err, new(*fault.Error)):
		return none, err
	default:
		return none, fmt.Errorf("the microVM's answer is not valid: %w", err)
	}
}

func (x *exchange[Result]) ask() error {
	if err := protocol.Write(x.stream, x.request); err != nil {
		return err
	}
	return protocol.Write(x.stream, x.arguments)
}

func (x *exchange[Result]) converse(ctx context.Context, result *Result) (*protocol.Failure, error) {
	if err := x.ask(); err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = x.stream.CloseWrite() })()
	if x.send != nil {
		// An agent that stops reading has sent its reason.
		if err := x.send(x.stream); err != nil && !errors.Is(err, syscall.EPIPE) {
			return nil, err
		}
	}
	limit := replyLimit(x.request.Method, x.options, result)
	for {
		var reply protocol.Reply
		switch err := protocol.Read(x.stream, limit, &reply); {
		case err != nil:
			return nil, err
		case reply.Done && reply.Error != nil:
			return reply.Error, nil
		case reply.Done && x.receive != nil:
			return nil, errors.New("nothing was sent")
		case reply.Done:
			return nil, cmp.Or(protocol.Read(x.stream, limit, result), check(result))
		case reply.Payload && x.receive != nil:
			stop := context.AfterFunc(ctx, x.stream.Reset)
			err, x.receive = x.receive(x.stream), nil
			if stop(); err != nil {
				return nil, err
			}
		case reply.Progress != nil:
			if x.progress != nil {
				x.progress(reply.Progress[0], reply.Progress[1])
			}
		case reply.Piece != nil && x.output != nil && x.options.Stream && len(reply.Piece.Data) > 0:
			x.output(reply.Piece.Stderr, reply.Piece.Data, max(int(x.options.MaxOutput), output.DefaultLimit))
		default:
			return nil, errors.New("it sent what was not asked for")
		}
	}
}
