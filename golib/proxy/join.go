package proxy

import (
	"context"
	"io"
	"net"

	"deltabox/golib/fault"
)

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
