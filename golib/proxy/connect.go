package proxy

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"deltabox/golib/log"
)

// tlsHandshake is the first byte that a client of TLS sends, and no method of HTTP starts with it.
const tlsHandshake = 0x16

// accessDenied is a fatal alert of TLS: the only no that a client understands once it has begun its handshake.
var accessDenied = []byte{0x15, 3, 3, 0, 2, 2, 49}

// tunnel serves CONNECT.
func (w *way) tunnel(reply http.ResponseWriter, request *http.Request, to target) error {
	far, err := w.connect(request.Context(), to)
	if err != nil {
		return err
	}
	defer far.Conn.Close()
	near, err := grant(reply)
	if err == nil {
		Join(request.Context(), End{near, near}, far)
	}
	return err
}

func (w *way) connect(ctx context.Context, to target) (far End, err error) {
	upstream, err := w.through(ctx, &url.URL{Scheme: "https", Host: to.String()})
	switch {
	case err != nil:
	case upstream != nil:
		far.Conn, far.Reader, err = w.tunnelThrough(ctx, upstream, to)
	default:
		far.Conn, err = w.rules.dial(ctx, "tcp", to.String())
		far.Reader = far.Conn
	}
	return far, err
}

// granted is the sandbox's end of a tunnel.
type granted struct {
	Conn
	reader *bufio.Reader
}

func (g granted) Read(into []byte) (int, error) { return g.reader.Read(into) }

func grant(reply http.ResponseWriter) (granted, error) {
	hijacked, buffered, err := http.NewResponseController(reply).Hijack()
	if err != nil {
		return granted{}, err
	}
	conn, _ := hijacked.(Conn)
	_, _ = io.WriteString(conn, "HTTP/1.1 200 Connected\r\n\r\n") // a failure shows in the reading
	// The server's own reader would take the client's half-close for the end of the request.
	early := io.LimitReader(buffered, int64(buffered.Reader.Buffered()))
	return granted{conn, bufio.NewReader(io.MultiReader(early, conn))}, nil
}

// connectToRoute serves the clients that send even plain HTTP through a tunnel. No header can be added inside TLS,
// so that passes only to a host that is also listed by itself.
func (v visit) connectToRoute(reply http.ResponseWriter, request *http.Request, r route, to target) error {
	ctx, way := request.Context(), v.proxy.way
	var refused error
	if !way.rules.list(to) {
		refused = refusal(fmt.Sprintf("%s has a Route, whose headers cannot be added inside TLS: call http://%s instead, "+
			"or list %[1]s in the network too, to reach it without them", to, r.origin.Host))
	}
	if to != r.asked { // the origin's own port, where nothing but TLS is spoken
		if refused != nil {
			return refused
		}
		return way.tunnel(reply, request, to)
	}
	near, err := grant(reply)
	if err != nil {
		return err
	}
	defer near.Close()
	v.setIdle(true)
	if first, err := near.reader.Peek(1); err != nil || first[0] != tlsHandshake {
		v.serveWith(ctx, near, r.forward)
		return nil
	}
	v.setIdle(false)
	var far End
	if err = refused; err == nil {
		far, err = way.connect(ctx, to)
	}
	if err == nil {
		Join(ctx, End{near, near}, far)
		return nil
	}
	log.Failure(ctx, "a sandbox's TLS connection", err)
	_, _ = near.Write(accessDenied)
	return nil
}
