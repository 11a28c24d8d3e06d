package daemon

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"deltabox/golib/fault"
	"deltabox/golib/server/web"
)

// A message's bounds, as it is sent. JSON makes bytes a third longer.
const maxMessage, maxInputMessage = 4 << 20, 64 << 20

var common = connect.WithHandlerOptions(connect.WithReadMaxBytes(maxMessage), connect.WithCompression("gzip", nil, nil))

func unary[In, Out any](mux *http.ServeMux, route string, serve func(*caller, *In) (*Out, error), options ...connect.HandlerOption) {
	mux.Handle("POST "+route, connect.NewUnaryHandler(route, func(ctx context.Context, r *connect.Request[In]) (*connect.Response[Out], error) {
		reply, err := serve(rpcCaller(ctx, r.Header()), r.Msg)
		return connect.NewResponse(reply), coded(ctx, err)
	}, common, connect.WithHandlerOptions(options...)))
}

func streaming[In, Out any](mux *http.ServeMux, route string, serve func(*caller, *In, func(*Out) error) error) {
	mux.Handle("POST "+route, connect.NewServerStreamHandler(route, func(ctx context.Context, r *connect.Request[In], to *connect.ServerStream[Out]) error {
		c := rpcCaller(ctx, r.Header())
		return coded(ctx, serve(c, r.Msg, func(message *Out) error {
			if err := c.box.Ended(); err != nil {
				return err // a pause's checkpoint may lack what this would tell of
			}
			return to.Send(message)
		}))
	}, common))
}

func collecting[In, Out any](mux *http.ServeMux, route string, serve func(*caller, *connect.ClientStream[In]) (*Out, error), options ...connect.HandlerOption) {
	mux.Handle("POST "+route, connect.NewClientStreamHandler(route, func(ctx context.Context, from *connect.ClientStream[In]) (*connect.Response[Out], error) {
		reply, err := serve(rpcCaller(ctx, from.RequestHeader()), from)
		return connect.NewResponse(reply), coded(ctx, err)
	}, common, connect.WithHandlerOptions(options...)))
}

func rpcCaller(ctx context.Context, header http.Header) *caller {
	user, _, _ := (&http.Request{Header: header}).BasicAuth()
	c := newCaller(ctx, user)
	if seconds, err := strconv.ParseUint(header.Get("Keepalive-Ping-Interval"), 10, 16); err == nil && seconds > 0 {
		c.keepalive = time.Duration(seconds) * time.Second
	}
	return c
}

// The SDKs take ResourceExhausted for a limit on their rate, and advise trying again.
var byStatus = map[int]connect.Code{
	http.StatusBadRequest: connect.CodeInvalidArgument, http.StatusUnauthorized: connect.CodeUnauthenticated,
	http.StatusNotFound: connect.CodeNotFound, http.StatusRequestTimeout: connect.CodeCanceled,
	http.StatusConflict: connect.CodeAborted, http.StatusRequestEntityTooLarge: connect.CodeOutOfRange,
	http.StatusTooManyRequests: connect.CodeResourceExhausted, http.StatusNotImplemented: connect.CodeUnimplemented,
	http.StatusBadGateway: connect.CodeUnavailable, http.StatusInsufficientStorage: connect.CodeFailedPrecondition,
}

// coded gives an error its Connect code.
func coded(ctx context.Context, err error) error {
	if err == nil {
		return nil
	} else if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if _, is := errors.AsType[*connect.Error](err); is {
		return err
	}
	failure := web.From(err)
	code := cmp.Or(byStatus[failure.Status], connect.CodeInternal)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		code = connect.CodeDeadlineExceeded
	case fault.Is(err, fault.OS) && errors.Is(err, syscall.ESRCH):
		code = connect.CodeNotFound
	case code == connect.CodeUnavailable: // the SDKs say this themselves only when a connection breaks
		failure.Message += ". The sandbox was killed or reached its end of life, or was paused, during the request"
	}
	return connect.NewError(code, errors.New(text(failure.Message)))
}

// text makes a name fit for a message, which holds only UTF-8.
func text(name string) string { return strings.ToValidUTF8(name, "\uFFFD") }
