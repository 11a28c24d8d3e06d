package server

import (
	"cmp"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"time"

	"deltabox/golib/server/running"
	"deltabox/golib/server/web"
)

// newTransport keeps a few connections into one sandbox for a moment. Each is a socket that its checkpoints must hold.
func newTransport(box *running.Sandbox) *http.Transport {
	return &http.Transport{
		DisableCompression: true, MaxIdleConns: 16, MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Second, MaxResponseHeaderBytes: maxHeaderBytes,
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
			port, _ := strconv.Atoi(strings.TrimPrefix(address, "localhost:"))
			return box.Dial(port)
		},
	}
}

// forward passes a request, or a WebSocket, to a server inside.
func forward(w http.ResponseWriter, r *http.Request, port int, hostMask string) {
	number := strconv.Itoa(port)
	proxy := httputil.ReverseProxy{
		Transport: running.Attached(running.Of(r.Context()), newTransport), FlushInterval: -1,
		ErrorLog: log.New(io.Discard, "", 0), // a workload's broken answers are its client's to see
		Rewrite: func(request *httputil.ProxyRequest) {
			out := request.Out
			out.URL.Scheme, out.URL.Host, out.URL.RawQuery = "http", "localhost:"+number, r.URL.RawQuery
			out.Host = cmp.Or(strings.ReplaceAll(hostMask, "${PORT}", number), r.Host)
			out.Header.Del(idHeader)
			out.Header.Del(portHeader)
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			web.Refuse(w, web.Fail(http.StatusBadGateway, "the sandbox is running, but its port is not open, or gave no answer: %d: %v", port, err))
		},
	}
	proxy.ServeHTTP(w, r)
}
