package server

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"regexp"
	"time"

	"deltabox/golib/server/running"
	"deltabox/golib/server/web"
)

// farewell is how long a client has to take the last of an answer, once its sandbox has gone.
const farewell = 5 * time.Second

// visit is one request's http.ResponseWriter, and what the audit log says of it.
type visit struct {
	http.ResponseWriter
	began         time.Time
	method, route string
	sandbox       string
	port          int
	admitted      bool
	status        int
	bytes         int64

	state *running.Sandbox // nil unless the request is for a sandbox
	ended error            // the state's end, if that took the place of the answer
}

// serve notes the route's pattern. Its path and its query may hold users' secrets.
func (v *visit) serve(routes *http.ServeMux, r *http.Request) {
	defer func() {
		if v.route = r.Pattern; v.sandbox == "" {
			v.sandbox = sandboxID.FindString(r.PathValue("sandbox"))
		}
	}()
	routes.ServeHTTP(v, r)
}

// follow ends the request with the state, even if its client has stopped reading or sending.
func (v *visit) follow(state *running.Sandbox, cancel context.CancelCauseFunc) (stop func()) {
	v.state = state
	connection, done := http.NewResponseController(v.ResponseWriter), make(chan struct{})
	unfollow := context.AfterFunc(state.Life, func() {
		defer close(done)
		cancel(context.Cause(state.Life))
		_ = connection.SetReadDeadline(time.Now().Add(farewell))
		_ = connection.SetWriteDeadline(time.Now().Add(farewell))
	})
	return func() {
		if !unfollow() {
			<-done
		}
	}
}

// WriteHeader confirms nothing that a pause has come too early to keep.
func (v *visit) WriteHeader(status int) {
	switch {
	case v.status != 0:
	case status < http.StatusOK:
		v.ResponseWriter.WriteHeader(status)
	case v.state != nil && v.state.Ended() != nil:
		v.ended = v.state.Ended()
		v.status = web.From(v.ended).Status
		clear(v.Header())
		web.Refuse(v.ResponseWriter, v.ended)
	default:
		v.status = status
		v.ResponseWriter.WriteHeader(status)
	}
}

func (v *visit) Write(data []byte) (int, error) {
	if v.WriteHeader(http.StatusOK); v.ended != nil {
		return 0, v.ended
	}
	written, err := v.ResponseWriter.Write(data)
	v.bytes += int64(written)
	return written, err
}

func (v *visit) Flush() {
	v.WriteHeader(http.StatusOK)
	_ = http.NewResponseController(v.ResponseWriter).Flush() // the next write fails too
}

func (v *visit) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	v.status = http.StatusSwitchingProtocols
	return http.NewResponseController(v.ResponseWriter).Hijack()
}

func (v *visit) Unwrap() http.ResponseWriter { return v.ResponseWriter }

var sandboxID = regexp.MustCompile(`^[0-9a-f]{16}$`)
