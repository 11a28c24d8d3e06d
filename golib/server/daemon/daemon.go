// Package daemon answers for the daemon that E2B has in each sandbox: commands, terminals, files and watches.
//
// It keeps no table of its own. Commands and watchers are the engine's api.Handles, so they follow checkpoints.
package daemon

import (
	"net/http"
	"path/filepath"

	"connectrpc.com/connect"
	"github.com/klauspost/compress/gzhttp"

	"deltabox/golib/server/running"
	"deltabox/golib/server/web"
)

const (
	// Port is the one that the SDKs name.
	Port = 49983
	// Version is that of E2B's daemon which has the same features. The SDKs turn theirs on by it.
	Version = "0.6.4"

	// ownDir holds what the server puts into a sandbox, out of the workspace and its diffs.
	ownDir = "/run/.deltabox"
	// superuser owns that, and makes the calls that E2B's daemon would make itself.
	superuser = "root"
)

// Routes serve the sandbox in each request's context. programs is the directory of the server's own.
func Routes(programs string) *http.ServeMux {
	const commands, files = "/process.Process/", "/filesystem.Filesystem/"
	mux, watches := http.NewServeMux(), newWatches(filepath.Join(programs, "deltabox-watch"))
	large := connect.WithReadMaxBytes(maxInputMessage)

	streaming(mux, commands+"Start", start)
	streaming(mux, commands+"Connect", reconnect)
	unary(mux, commands+"List", listCommands)
	unary(mux, commands+"Update", resize)
	unary(mux, commands+"SendSignal", kill)
	unary(mux, commands+"SendInput", sendInput, large)
	collecting(mux, commands+"StreamInput", streamInput, large)
	unary(mux, commands+"CloseStdin", closeInput)

	unary(mux, files+"Stat", stat)
	unary(mux, files+"ListDir", listDir)
	unary(mux, files+"MakeDir", makeDir)
	unary(mux, files+"Move", move)
	unary(mux, files+"Remove", remove)
	streaming(mux, files+"WatchDir", watches.stream)
	unary(mux, files+"CreateWatcher", watches.create)
	unary(mux, files+"GetWatcherEvents", pollWatcher)
	unary(mux, files+"RemoveWatcher", removeWatcher)

	// On loopback, the time that compression takes counts for more than the size. The options are constant and valid.
	compressed, _ := gzhttp.NewWrapper(gzhttp.CompressionLevel(1))
	mux.Handle("GET /files", compressed(web.Handler(download)))
	mux.Handle("POST /files", web.Handler(upload))
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	mux.Handle("GET /envs", web.Handler(func(w http.ResponseWriter, r *http.Request) error {
		return web.Reply(w, http.StatusOK, running.Of(r.Context()).Defaults.Env)
	}))
	mux.Handle("/", web.NoRoute)
	return mux
}
