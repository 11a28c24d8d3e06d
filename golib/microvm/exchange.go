package microvm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"deltabox/golib/api/call"
	"deltabox/golib/engine/output"
	"deltabox/golib/fault"
	"deltabox/golib/microvm/link"
	"deltabox/golib/microvm/protocol"
)

// exchange is one call to an agent.
type exchange struct {
	machine *machine
	request protocol.Request
	stream  *link.Stream

	// All of these are optional.
	scope   context.Context // its end abandons the call, with that cause
	call    *call.Call      // gets output and progress
	send    func(io.Writer) error
	receive func(io.Reader) error
}

// begin takes the call's place in the agent's order, and does not block. Follow it with finish, which the agent waits for.
func (m *machine) begin(request protocol.Request) *exchange {
	return &exchange{machine: m, request: request, stream: m.link.Open(), scope: context.Background()}
}

func (m *machine) ask(ctx context.Context, request protocol.Request) (*protocol.Reply, error) {
	return m.begin(request).finish(ctx)
}

// askBriefly is for the callers that cannot be interrupted.
func (m *machine) askBriefly(request protocol.Request) (*protocol.Reply, error) {
	return m.askWithin(m.spec.Patience/10, request)
}

func (m *machine) askWithin(limit time.Duration, request protocol.Request) (*protocol.Reply, error) {
	x := m.begin(request)
	scope, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	x.scope = scope
	return x.finish(context.Background())
}

// tell makes a call whose outcome nobody needs.
func (m *machine) tell(request protocol.Request) {
	x := m.begin(request)
	fault.Go(func() { _, _ = x.finish(context.Background()) }, nil)
}

// finish sends the request and waits for its end. When ctx ends, the agent is asked to cancel the call.
// One that does not is given up on, as after a timeout.
func (x *exchange) finish(ctx context.Context) (*protocol.Reply, error) {
	defer x.stream.Reset()
	scope, abandon := context.WithCancelCause(x.scope)
	defer abandon(nil)
	defer context.AfterFunc(scope, x.stream.Reset)()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(x.machine.spec.Patience, func() { abandon(call.ErrCancelled) }) })()
	if limit := x.timeout(); limit > 0 {
		late := fault.New(fault.Internal, "the microVM has not ended the call, %v after its timeout", x.machine.spec.Patience)
		defer time.AfterFunc(limit+x.machine.spec.Patience, func() { abandon(late) }).Stop()
	}
	reply, err := x.converse(ctx)
	switch {
	case err == nil && reply.Error != nil:
		return nil, believed(reply.Error)
	case err == nil:
		return reply, nil
	case scope.Err() != nil:
		return nil, context.Cause(scope)
	case x.machine.link.Failed():
		<-x.machine.life.Done()
		return nil, context.Cause(x.machine.life)
	case ctx.Err() != nil:
		return nil, call.ErrCancelled
	case errors.As(err, new(*fault.Error)):
		return nil, err
	default:
		return nil, fmt.Errorf("the microVM's answer is not valid: %w", err)
	}
}

func (x *exchange) timeout() time.Duration {
	const longest = 100 * 365 * 24 * time.Hour
	if x.request.Command != nil {
		return min(x.request.Command.Timeout, longest)
	} else if x.request.Op == protocol.Wait || x.request.Op == protocol.ReadOutput {
		return min(x.request.Timeout+1, longest)
	}
	return 0
}

func (x *exchange) converse(ctx context.Context) (*protocol.Reply, error) {
	if err := protocol.Write(x.stream, x.request); err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = x.stream.CloseWrite() })()
	if x.send != nil {
		// An agent that stops reading has sent its reason.
		if err := x.send(x.stream); err != nil && !errors.Is(err, syscall.EPIPE) {
			return nil, err
		}
	}
	for {
		var reply protocol.Reply
		switch err := protocol.Read(x.stream, replyLimit(x.request), &reply); {
		case err != nil:
			return nil, err
		case reply.Done && reply.Error == nil && x.receive != nil:
			return nil, errors.New("nothing was sent")
		case reply.Done:
			return &reply, check(x.request, &reply)
		case reply.Payload && x.receive != nil:
			stop := context.AfterFunc(ctx, x.stream.Reset)
			err, x.receive = x.receive(x.stream), nil
			if stop(); err != nil {
				return nil, err
			}
		case reply.Progress != nil:
			if x.call != nil {
				x.call.SetProgress(reply.Progress[0], reply.Progress[1])
			}
		case reply.Piece != nil && x.call != nil && x.request.Command != nil && x.request.Command.Stream && len(reply.Piece.Data) > 0:
			x.call.Stream(reply.Piece.Stderr, reply.Piece.Data, max(x.request.Command.MaxOutput, output.DefaultLimit))
		default:
			return nil, errors.New("it sent what was not asked for")
		}
	}
}
