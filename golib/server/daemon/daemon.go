// Package daemon answers for the daemon that E2B has in each sandbox: commands, terminals, files and watches.
package daemon

import (
	"net/http"

	"deltabox/golib/server/web"
)

const (
	// Port is the one that the SDKs name.
	Port = 49983
	// Version is that of E2B's daemon which has the same features. The SDKs turn theirs on by it.
	Version = "0.6.4"
)

// Routes serve the sandbox in each request's context. programs is the directory of the server's own.
func Routes(programs string) *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	mux.Handle("/", web.NoRoute)
	return mux
}
