// Package control is the routes that need the key: E2B's for sandboxes, and our own for checkpoints.
package control

import (
	_ "embed"
	"net/http"

	"deltabox/golib/api"
	"deltabox/golib/server/fleet"
	"deltabox/golib/server/templates"
	"deltabox/golib/server/web"
)

//go:embed openapi.yaml
var openAPI []byte

// Plane has what the routes work on.
type Plane struct {
	Library api.Library
	Store   api.Store
	Fleet   *fleet.Fleet
	Catalog *templates.Catalog
	// Domain is the server's host and port. The SDKs make the names of a sandbox's ports from it.
	Domain string
}

// AddRoutes adds them.
func (p *Plane) AddRoutes(mux *http.ServeMux) {
	for pattern, handler := range map[string]web.Handler{
		"POST /sandboxes":    p.create,
		"POST /v2/sandboxes": p.create,
		"GET /sandboxes":     p.listRunning,
		"GET /v2/sandboxes":  p.list,
		"GET /tree":          p.tree,
		"GET /openapi.yaml":  describe,
	} {
		mux.Handle(pattern, handler)
	}
	for pattern, handler := range map[string]sandboxHandler{
		"GET /sandboxes/{sandbox}":                  p.show,
		"DELETE /sandboxes/{sandbox}":               kill,
		"POST /sandboxes/{sandbox}/connect":         p.connect,
		"POST /v2/sandboxes/{sandbox}/connect":      p.connect,
		"POST /sandboxes/{sandbox}/resume":          p.connect,
		"POST /sandboxes/{sandbox}/pause":           pause,
		"POST /sandboxes/{sandbox}/timeout":         setTimeout,
		"POST /sandboxes/{sandbox}/refreshes":       refresh,
		"PUT /sandboxes/{sandbox}/paused-retention": setRetention,
		"PUT /sandboxes/{sandbox}/network":          p.setNetwork,
		"POST /sandboxes/{sandbox}/fork":            p.fork,
		"POST /sandboxes/{sandbox}/snapshots":       snapshot,

		"POST /sandboxes/{sandbox}/checkpoints":                checkpoint,
		"DELETE /sandboxes/{sandbox}/checkpoints/{checkpoint}": release,
		"POST /sandboxes/{sandbox}/rollback":                   rollback,
		"GET /sandboxes/{sandbox}/diff":                        p.diff,
	} {
		mux.Handle(pattern, web.Handler(func(w http.ResponseWriter, r *http.Request) error {
			box, err := p.Fleet.Get(r.PathValue("sandbox"))
			if err != nil {
				return err
			}
			return handler(w, r, box)
		}))
	}
	p.addMetricsRoutes(mux)
}

type sandboxHandler func(http.ResponseWriter, *http.Request, *fleet.Sandbox) error

// done answers a request that gives nothing back.
func done(w http.ResponseWriter, err error) error {
	if err != nil {
		return err
	}
	return web.Reply(w, http.StatusNoContent, nil)
}

func describe(w http.ResponseWriter, _ *http.Request) error {
	w.Header().Set("Content-Type", "application/yaml")
	_, _ = w.Write(openAPI) // the client may have gone
	return nil
}
