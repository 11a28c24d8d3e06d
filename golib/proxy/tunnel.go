package proxy

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/url"

	"deltabox/golib/fault"
)

// tunnel serves CONNECT. It gives an error only while it can still be answered.
func (w *way) tunnel(reply http.ResponseWriter, request *http.Request, to target) error {
	ctx := request.Context()
	upstream, err := w.through(ctx, &url.URL{Scheme: "https", Host: to.String()})
	var far End
	switch {
	case err != nil:
	case upstream != nil:
		far.Conn, far.Reader, err = w.tunnelThrough(ctx, upstream, to)
	default:
		far.Conn, err = w.rules.dial(ctx, "tcp", to.String())
		far.Reader = far.Conn
	}
	if err != nil {
		return err
	}
	defer far.Conn.Close()
	near, buffered, err := http.NewResponseController(reply).Hijack()
	if err != nil {
		return err
	}
	_, _ = io.WriteString(near, "HTTP/1.1 200 Connected\r\n\r\n") // a failure shows in the copying
	// The server's own reader would take the client's half-close for the end of the request.
	early := io.LimitReader(buffered, int64(buffered.Reader.Buffered()))
	Join(ctx, End{near, io.MultiReader(early, near)}, far)
	return nil
}

// End is a connection, and what to read from it.
type End struct {
	Conn   net.Conn
	Reader io.Reader
}

// Join passes bytes both ways until both have ended, and closes the two. A failure, or the end of ctx,
// resets them: a plain close would make half a reply look whole.
func Join(ctx context.Context, a, b End) {
	reset := func() {
		for _, end := range []End{a, b} {
			if tcp, is := end.Conn.(interface{ SetLinger(int) error }); is {
				_ = tcp.SetLinger(0)
			}
			end.Conn.Close()
		}
	}
	defer a.Conn.Close()
	defer b.Conn.Close()
	defer context.AfterFunc(ctx, reset)()
	pass := func(from, to End) {
		_, err := io.Copy(to.Conn, from.Reader)
		if half, can := to.Conn.(interface{ CloseWrite() error }); err != nil || ctx.Err() != nil || !can || half.CloseWrite() != nil {
			reset()
		}
	}
	done := make(chan struct{})
	fault.Go(func() {
		defer close(done)
		pass(a, b)
	}, nil)
	pass(b, a)
	<-done
}
