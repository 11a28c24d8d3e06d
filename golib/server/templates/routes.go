package templates

import (
	"net/http"
	"slices"
	"time"

	"deltabox/golib/server/web"
)

// AddRoutes adds those that need the key.
func (c *Catalog) AddRoutes(mux *http.ServeMux) {
	mux.Handle("GET /snapshots", web.Handler(c.listSnapshots))
	mux.Handle("DELETE /templates/{template}", web.Handler(func(w http.ResponseWriter, r *http.Request) error {
		if err := c.Delete(r.PathValue("template")); err != nil {
			return err
		}
		return web.Reply(w, http.StatusNoContent, nil)
	}))
}

// AddSignedRoutes adds those that the SDKs call with no key. Each checks a secret in its own address.
func (c *Catalog) AddSignedRoutes(*http.ServeMux) {}

// Snapshot is one as clients see it.
type Snapshot struct {
	ID    string   `json:"snapshotID"`
	Names []string `json:"names"`
}

// AsSnapshot describes it to a client.
func (v Version) AsSnapshot() Snapshot {
	if v.Name == "" {
		return Snapshot{v.Reference(), []string{}}
	}
	return Snapshot{v.Reference(), []string{v.Reference()}}
}

func (c *Catalog) listSnapshots(w http.ResponseWriter, r *http.Request) error {
	sandbox, name := r.URL.Query().Get("sandboxID"), r.URL.Query().Get("name")
	matching := slices.DeleteFunc(c.All(), func(v Version) bool {
		return v.Sandbox == "" || sandbox != "" && v.Sandbox != sandbox || name != "" && v.Name != name && v.Reference() != name
	})
	page, err := web.Page(w, r, matching, func(v Version) (time.Time, string) { return v.Created, v.Checkpoint })
	if err != nil {
		return err
	}
	listed := []Snapshot{}
	for _, v := range page {
		listed = append(listed, v.AsSnapshot())
	}
	return web.Reply(w, http.StatusOK, listed)
}
