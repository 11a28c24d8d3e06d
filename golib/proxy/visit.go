package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"unicode"

	"deltabox/golib/fault"
)

var silence = log.New(io.Discard, "", 0)

// visit is one connection from a sandbox.
type visit struct {
	proxy  *Proxy
	hostAt func(netip.Addr) (string, bool)
	// setIdle is told whether the connection is waiting for a request.
	setIdle func(bool)
}

func (v visit) serve(ctx context.Context, conn Conn) { v.serveWith(ctx, conn, v.answer) }

// serveWith returns once the connection has been closed. It closes it when ctx ends.
func (v visit) serveWith(ctx context.Context, conn Conn, answer func(http.ResponseWriter, *http.Request) error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	server := &http.Server{
		Handler:     handler(answer),
		ErrorLog:    silence,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnState:   func(_ net.Conn, state http.ConnState) { v.setIdle(state == http.StateNew || state == http.StateIdle) },
	}
	_ = server.Serve(&single{conn: &watched{conn, cancel}})
	<-ctx.Done()
	conn.Close()
}

// watched says when it is closed, by the server or by a tunnel.
type watched struct {
	Conn
	closed func()
}

func (w *watched) Close() error {
	defer w.closed()
	return w.Conn.Close()
}

// single is a listener with one connection.
type single struct {
	conn net.Conn
	once sync.Once
}

func (s *single) Accept() (conn net.Conn, err error) {
	err = net.ErrClosed
	s.once.Do(func() { conn, err = s.conn, nil })
	return conn, err
}
func (s *single) Close() error   { return nil }
func (s *single) Addr() net.Addr { return s.conn.LocalAddr() }

// handler gives an error only while it can still be answered.
type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	defer func() { // the server would tell only its silent log
		if value := recover(); value != nil {
			if value != http.ErrAbortHandler { //nolint:errorlint // it is never wrapped
				_ = fault.Panicked(value)
			}
			panic(http.ErrAbortHandler)
		}
	}()
	if err := h(w, request); err != nil {
		fail(w, request, err)
	}
}

func (v visit) answer(w http.ResponseWriter, request *http.Request) error {
	if v.proxy == nil {
		return refusal("this sandbox has no network")
	}
	err := v.dispatch(w, request)
	if err != nil && request.Header.Get(GatewayHeader) != "" && !errors.Is(err, syscall.ECONNREFUSED) && request.Context().Err() == nil {
		v.proxy.Report(request.Context(), err)
	}
	return err
}

func (v visit) dispatch(w http.ResponseWriter, request *http.Request) error {
	to, err := targetOf(request.URL)
	if err != nil {
		return err
	}
	if address, err := netip.ParseAddr(to.host); err == nil && v.hostAt != nil {
		if host, found := v.hostAt(address); found {
			to.host, request.URL.Host = host, strings.Replace(request.URL.Host, to.host, host, 1)
		}
	}
	r, routed := v.proxy.routeTo(to)
	switch {
	case request.Method == MethodLookUp && request.Header.Get(GatewayHeader) != "":
		return v.proxy.answerLookUp(w, request, to.host)
	case request.Method == http.MethodConnect && routed:
		return v.connectToRoute(w, request, r, to)
	case request.Method == http.MethodConnect:
		return v.proxy.way.tunnel(w, request, to)
	case !routed:
		r = route{origin: request.URL, way: v.proxy.way}
	}
	return r.forward(w, request)
}

func (r route) forward(w http.ResponseWriter, request *http.Request) error {
	switch request.Method {
	case http.MethodTrace:
		return refusal("TRACE would show the headers that are added")
	case http.MethodConnect:
		return refusal("a route leads to its own server alone")
	}
	rewrite := func(passing *httputil.ProxyRequest) {
		out := passing.Out
		out.URL.Scheme, out.URL.Host, out.URL.RawQuery, out.Host = r.origin.Scheme, r.origin.Host, request.URL.RawQuery, ""
		maps.Copy(out.Header, r.headers.Clone())
	}
	// A model's answer comes in pieces, and may start before the request has ended.
	_ = http.NewResponseController(w).EnableFullDuplex()
	(&httputil.ReverseProxy{Rewrite: rewrite, Transport: r.way, FlushInterval: -1, ErrorHandler: fail, ErrorLog: silence}).ServeHTTP(w, request)
	return nil
}

func fail(w http.ResponseWriter, request *http.Request, err error) {
	status, header := http.StatusBadGateway, ""
	if refused := refusal(""); errors.As(err, &refused) {
		status, err = http.StatusForbidden, refused
	} else if !errors.Is(err, syscall.ECONNREFUSED) {
		header = UnreachableHeader + ": 1\r\n"
	}
	if request.Method != http.MethodConnect {
		http.Error(w, "deltabox: "+err.Error(), status)
	} else if conn, _, failure := http.NewResponseController(w).Hijack(); failure == nil {
		answerRaw(conn, status, err.Error(), header)
		conn.Close()
	}
}

// answerRaw has the reason in the status line too, which is all that clients show of an answer to CONNECT.
func answerRaw(conn io.Writer, status int, reason, header string) {
	reason = "deltabox: " + strings.Join(strings.FieldsFunc(reason, unicode.IsControl), " ")
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 %d %s\r\n%sContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%[2]s\n",
		status, reason, header, len(reason)+1)
}
