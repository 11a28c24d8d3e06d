package control

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/server/fleet"
	"deltabox/golib/server/web"
)

const maxName = 1024

func snapshot(w http.ResponseWriter, r *http.Request, box *fleet.Sandbox) error {
	var asked struct {
		Name   string
		Memory *bool
	}
	if err := web.Read(r, web.MaxJSON, &asked); err != nil {
		return err
	}
	version, err := box.Snapshot(r.Context(), asked.Name, isFalse(asked.Memory))
	if err != nil {
		return err
	}
	return web.Reply(w, http.StatusCreated, version.AsSnapshot())
}

func checkpoint(w http.ResponseWriter, r *http.Request, box *fleet.Sandbox) error {
	var asked struct{ Name string }
	if err := web.Read(r, web.MaxJSON, &asked); err != nil {
		return err
	} else if len(asked.Name) > maxName {
		return web.Fail(http.StatusBadRequest, "a name can have %d bytes", maxName)
	}
	taken, err := box.Checkpoint(r.Context(), asked.Name)
	if err != nil {
		return err
	}
	return web.Reply(w, http.StatusCreated, map[string]string{"checkpointID": taken.ID()})
}

func release(w http.ResponseWriter, r *http.Request, box *fleet.Sandbox) error {
	return done(w, box.Release(r.Context(), r.PathValue("checkpoint")))
}

func rollback(w http.ResponseWriter, r *http.Request, box *fleet.Sandbox) error {
	var asked struct {
		To     string
		Memory *bool
	}
	if err := web.Read(r, web.MaxJSON, &asked); err != nil {
		return err
	} else if asked.To == "" {
		return web.Fail(http.StatusBadRequest, "`to` must name a checkpoint, a snapshot or a template")
	}
	return done(w, box.Rollback(r.Context(), asked.To, isFalse(asked.Memory)))
}

type change struct {
	Path   string `json:"path"`
	Status string `json:"status"`
}

func (p *Plane) diff(w http.ResponseWriter, r *http.Request, box *fleet.Sandbox) error {
	diff, err := box.Diff(r.Context(), r.URL.Query().Get("since"))
	if err != nil {
		return err
	}
	patch, err := p.Library.GitPatch(diff.Changes, diff.Forms).Within(r.Context())
	if err != nil {
		return err
	}
	changes := []change{}
	for _, c := range diff.Changes {
		changes = append(changes, change{c.Path, statusOf(c)})
	}
	return web.Reply(w, http.StatusOK, map[string]any{"changes": changes, "patch": string(patch.Data)})
}

func statusOf(c api.Change) string {
	switch {
	case c.Old.Mode == 0:
		return "added"
	case c.New.Mode == 0:
		return "removed"
	default:
		return "modified"
	}
}

// node is a checkpoint, a snapshot, a built template or a sandbox.
type node struct {
	ID      string    `json:"id"`
	Kind    string    `json:"kind"`
	Parent  string    `json:"parent,omitempty"`
	Name    string    `json:"name,omitempty"`
	Sandbox string    `json:"sandboxID,omitempty"`
	Created time.Time `json:"createdAt"`
}

func (p *Plane) tree(w http.ResponseWriter, _ *http.Request) error {
	nodes, shown := []node{}, map[string]bool{}
	for _, v := range p.Catalog.All() {
		kind := map[bool]string{false: "snapshot", true: "template"}[v.Sandbox == ""]
		nodes, shown[v.Checkpoint] = append(nodes, node{ID: v.Checkpoint, Kind: kind, Name: v.Reference(), Sandbox: v.Sandbox, Created: v.Created}), true
	}
	for _, c := range p.Fleet.Checkpoints() {
		if info, err := c.Describe(); err == nil { // or it has just been released
			nodes, shown[info.ID] = append(nodes, node{ID: info.ID, Kind: "checkpoint", Name: info.Name, Sandbox: c.Sandbox, Created: info.Created}), true
		}
	}
	for i := range nodes {
		if found, err := p.Store.Find(nil, nodes[i].ID); err == nil {
			nodes[i].Parent = nearestOf(shown, found.Parent)
		}
	}
	for _, box := range p.Fleet.All() {
		spec := box.Spec()
		nodes = append(nodes, node{ID: spec.ID, Kind: "sandbox", Parent: nearestOf(shown, box.Head()), Created: spec.Started})
	}
	slices.SortFunc(nodes, func(a, b node) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) })
	return web.Reply(w, http.StatusOK, nodes)
}

// nearestOf gives the first of a checkpoint and its ancestors that is shown, or nothing.
func nearestOf(shown map[string]bool, checkpoint api.Checkpoint) string {
	for checkpoint != nil && !shown[checkpoint.ID()] {
		info, _ := checkpoint.Describe() // a released one has no parent
		checkpoint = info.Parent
	}
	if checkpoint == nil {
		return ""
	}
	return checkpoint.ID()
}
