package templates

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"time"

	"deltabox/golib/server/templates/uploads"
	"deltabox/golib/server/web"
)

// AddRoutes adds those that need the key.
func (c *Catalog) AddRoutes(mux *http.ServeMux) {
	for pattern, handler := range map[string]web.Handler{
		"POST /v3/templates":                              c.requestBuild,
		"GET /templates/{template}/files/{hash}":          c.archives.Offer,
		"POST /v2/templates/{template}/builds/{build}":    c.startBuild,
		"GET /templates/{template}/builds/{build}/status": c.showBuild,

		"GET /snapshots":               c.listSnapshots,
		"GET /templates":               c.listTemplates,
		"GET /v2/templates":            c.listTemplates,
		"GET /v2/templates/{template}": c.showTemplate,
		"DELETE /templates/{template}": c.deleteTemplate,

		"GET /templates/aliases/{template}": c.showAlias,
		"GET /templates/{template}/{part}":  c.listPart, // a pattern for each part would overlap the one above
		"POST /templates/tags":              c.postTags,
		"DELETE /templates/tags":            c.deleteTags,
	} {
		mux.Handle(pattern, handler)
	}
}

// AddSignedRoutes adds those that the SDKs call with no key. Each checks a secret in its own address.
func (c *Catalog) AddSignedRoutes(mux *http.ServeMux) {
	mux.Handle(uploads.Route, web.Handler(c.archives.Receive))
}

func (c *Catalog) requestBuild(w http.ResponseWriter, r *http.Request) error {
	// The SDKs' maxCpuCount and maxMemoryMB ask for nothing more: every sandbox can grow to the operator's limits.
	var asked struct {
		Name, Alias                       string
		Tags                              []string
		CPUCount, MemoryMB, MinFreeDiskMB int64
	}
	switch err := web.Read(r, web.MaxJSON, &asked); {
	case err != nil:
		return err
	case asked.Name == "" && asked.Alias == "":
		return web.Fail(http.StatusBadRequest, "a template needs a name")
	case min(asked.CPUCount, asked.MemoryMB) < 0 || max(asked.CPUCount, asked.MemoryMB) > MaxMemoryMB:
		return web.Fail(http.StatusBadRequest, "cpuCount and memoryMB must be from 1 to %d", MaxMemoryMB)
	case c.options.Disk > 0 && asked.MinFreeDiskMB > c.options.Disk>>20:
		return web.Fail(http.StatusBadRequest, "this server allows a sandbox %d MiB of disk, not %d", c.options.Disk>>20, asked.MinFreeDiskMB)
	}
	v, err := c.draft(cmp.Or(asked.Name, asked.Alias), asked.Tags, Version{Size: Size{asked.CPUCount, asked.MemoryMB}})
	if err == nil {
		err = c.announce(v)
	}
	if err != nil {
		return err
	}
	return web.Reply(w, http.StatusAccepted, struct {
		shownName
		BuildID string   `json:"buildID"`
		Tags    []string `json:"tags"`
	}{v.shownName(), v.Build, v.tagNames()})
}

func (c *Catalog) startBuild(w http.ResponseWriter, r *http.Request) error {
	var asked recipe
	err := web.Read(r, maxRecipe, &asked)
	if err == nil {
		err = c.begin(r.PathValue("template"), r.PathValue("build"), asked)
	}
	if err != nil {
		return err
	}
	return web.Reply(w, http.StatusAccepted, nil)
}

const maxLogPage = 100

var levels = []string{"debug", "info", "warn", "error"}

func (c *Catalog) showBuild(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	offset, badOffset := strconv.Atoi(cmp.Or(query.Get("logsOffset"), "0"))
	limit, badLimit := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(maxLogPage)))
	level := slices.Index(levels, cmp.Or(query.Get("level"), levels[0]))
	if cmp.Or(badOffset, badLimit) != nil || min(offset, limit, level) < 0 {
		return web.Fail(http.StatusBadRequest, "logsOffset and limit are numbers from 0, and level is one of %v", levels)
	}
	shown, err := c.statusOf(r.PathValue("template"), r.PathValue("build"))
	if err != nil {
		return err
	}
	all := slices.DeleteFunc(slices.Clone(shown.Entries), func(e logEntry) bool { return slices.Index(levels, e.Level) < level })
	all = all[min(offset, len(all)):]
	shown.Entries, shown.Lines = append([]logEntry{}, all[:min(limit, maxLogPage, len(all))]...), []string{}
	for _, entry := range shown.Entries {
		shown.Lines = append(shown.Lines, entry.Message)
	}
	return web.Reply(w, http.StatusOK, shown)
}

type shownStatus struct {
	TemplateID string     `json:"templateID"`
	BuildID    string     `json:"buildID"`
	Status     string     `json:"status"`
	Reason     *reason    `json:"reason,omitempty"`
	Entries    []logEntry `json:"logEntries"`
	Lines      []string   `json:"logs"`
}

func (c *Catalog) statusOf(template, id string) (shownStatus, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	b, err := c.buildOf(template, id)
	if err == nil {
		return shownStatus{TemplateID: b.version.TemplateID, BuildID: id, Status: b.status, Reason: b.reason, Entries: b.journal.read()}, nil
	} else if t, _, _ := c.templateOf(template); t != nil && t.builds[id] != nil {
		return shownStatus{TemplateID: t.id, BuildID: id, Status: ready}, nil
	}
	return shownStatus{}, err
}

func (c *Catalog) deleteTemplate(w http.ResponseWriter, r *http.Request) error {
	if err := c.Delete(r.Context(), r.PathValue("template")); err != nil {
		return err
	}
	return web.Reply(w, http.StatusNoContent, nil)
}

type tagsRequest struct {
	Target, Name string
	Tags         []string
}

func readTags(r *http.Request) (asked tagsRequest, err error) {
	if err := web.Read(r, web.MaxJSON, &asked); err != nil {
		return asked, err
	} else if len(asked.Tags) == 0 {
		return asked, web.Fail(http.StatusBadRequest, "name at least one tag")
	}
	asked.Tags, err = parseTags(asked.Tags)
	return asked, err
}

func (c *Catalog) postTags(w http.ResponseWriter, r *http.Request) error {
	asked, err := readTags(r)
	if err != nil {
		return err
	}
	v, err := c.assign(r.Context(), asked.Target, asked.Tags)
	if err != nil {
		return err
	}
	return web.Reply(w, http.StatusCreated, map[string]any{"buildID": v.Build, "tags": asked.Tags})
}

func (c *Catalog) deleteTags(w http.ResponseWriter, r *http.Request) error {
	asked, err := readTags(r)
	if err == nil {
		err = c.removeTags(r.Context(), asked.Name, asked.Tags)
	}
	if err != nil {
		return err
	}
	return web.Reply(w, http.StatusNoContent, nil)
}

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
	var all []Version
	if name == "" {
		all = c.All()
	} else {
		all = c.stored(name)
	}
	all = slices.DeleteFunc(all, func(v Version) bool { return v.Sandbox == "" || sandbox != "" && v.Sandbox != sandbox })
	return replyPage(w, r, all, func(v Version) (time.Time, string) { return v.Created, v.Checkpoint }, Version.AsSnapshot)
}

func replyPage[T, Shown any](w http.ResponseWriter, r *http.Request, all []T, place func(T) (time.Time, string), show func(T) Shown) error {
	page, err := web.Page(w, r, all, place)
	if err != nil {
		return err
	}
	listed := []Shown{}
	for _, item := range page {
		listed = append(listed, show(item))
	}
	return web.Reply(w, http.StatusOK, listed)
}
