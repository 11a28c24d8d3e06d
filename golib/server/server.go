// Package server speaks E2B's protocol on loopback. This package is its door: who may ask, how much, and which of the
// packages below answers. docs/server.md has the design.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/api"
	"deltabox/golib/fault"
	"deltabox/golib/log"
	"deltabox/golib/server/code"
	"deltabox/golib/server/control"
	"deltabox/golib/server/daemon"
	"deltabox/golib/server/fleet"
	"deltabox/golib/server/templates"
	"deltabox/golib/server/web"
)

const (
	maxConnections = 8192
	maxHeaderBytes = 64 << 10
	headerPatience = 10 * time.Second
	// idlePatience outlasts the SDKs' own, so that no request is sent on a connection that is being closed.
	idlePatience = 10 * time.Minute
)

// Options are the operator's.
type Options struct {
	templates.Options
	Port         int // zero is any free one
	MaxSandboxes int
	Rate         int    // requests a second, with the key or with one sandbox's token
	AuditLog     string // empty is the default

	Key      string `json:"-"`
	Programs string `json:"-"` // the directory of the server's own
}

// Serve calls ready once it can answer, and returns when ctx ends.
func Serve(ctx context.Context, library api.Library, store api.OpenedStore, options Options, ready func(address string)) error {
	dir := filepath.Join(store.Path, "deltabox-server")
	lock, err := claim(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: options.Port})
	if err != nil {
		return err
	}
	defer listener.Close()
	watch, err := newWatch(dir, options.AuditLog)
	if err != nil {
		return err
	}
	catalog, err := templates.Open(ctx, store.Store, filepath.Join(dir, "templates"), options.Options)
	if err != nil {
		return err
	}
	defer catalog.Close()
	sandboxes, err := fleet.Open(ctx, store.Store, catalog, filepath.Join(dir, "paused"),
		fleet.Options{Settings: options.Settings, MaxRunning: options.MaxSandboxes, Notify: watch.event})
	if err != nil {
		return err
	}
	defer sandboxes.Stop(context.WithoutCancel(ctx))

	d := &door{
		key: options.Key, rate: options.Rate, fleet: sandboxes, watch: watch, withKey: newAllowance(options.Rate, maxConnections),
		open: http.NewServeMux(), control: http.NewServeMux(),
		inside: map[int]*http.ServeMux{daemon.Port: daemon.Routes(options.Programs), code.Port: code.Routes()},
	}
	d.open.Handle("GET /health", web.Handler(func(w http.ResponseWriter, _ *http.Request) error {
		return web.Reply(w, http.StatusOK, map[string]string{"status": "ok"})
	}))
	catalog.AddSignedRoutes(d.open)
	catalog.AddRoutes(d.control)
	domain := fmt.Sprintf("localhost:%d", listener.Addr().(*net.TCPAddr).Port)
	(&control.Plane{Library: library, Store: store.Store, Fleet: sandboxes, Catalog: catalog, Domain: domain}).AddRoutes(d.control)
	d.control.Handle("GET /metrics", watch.metrics(store.Store, sandboxes, catalog))
	d.control.Handle("/", web.NoRoute)

	ready(listener.Addr().String())
	return serve(ctx, listener, d)
}

func serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	var connections atomic.Int64
	server := &http.Server{
		Handler: handler, MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: headerPatience, IdleTimeout: idlePatience,
		ErrorLog: slog.NewLogLogger(log.Logger.Handler(), slog.LevelError),
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateNew && connections.Add(1) > maxConnections {
				conn.Close()
			} else if state == http.StateClosed || state == http.StateHijacked {
				connections.Add(-1)
			}
		},
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// claim keeps a second server from resuming the same paused sandboxes.
func claim(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		lock.Close()
		return nil, fault.New(fault.Conflict, "another server is using the store %s: stop it, or name another with --store", filepath.Dir(dir))
	}
	return lock, nil
}
