package templates

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"deltabox/golib/server/daemon"
	"deltabox/golib/server/web"
)

// attempt is a version, or a build that has not become one.
type attempt struct {
	Version
	status string
}

// history is those of one template, the oldest first. It is never empty.
type history []attempt

// stored gives the versions of a template, or the one that a tag leads to.
func (c *Catalog) stored(text string) (all []Version) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t, r, err := c.templateOf(text)
	if err != nil {
		return nil
	} else if r.tag == "" {
		for _, e := range t.builds {
			all = append(all, t.present(e))
		}
	} else if _, e, err := c.entryOf(text); err == nil {
		all = append(all, t.present(e))
	}
	return all
}

// unfinished gives the builds that are waiting or running, or have failed. They have no tags yet.
func (c *Catalog) unfinished(wanted func(*build) bool) (all []attempt) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, b := range c.builds {
		if v := b.version; b.status != ready && wanted(b) {
			v.Tags, v.Finished = nil, b.finished
			all = append(all, attempt{v, b.status})
		}
	}
	return all
}

// histories sorts by template. A build that has just been stored is in both lists.
func histories(unfinished []attempt, stored []Version) (all []history) {
	byBuild, byTemplate := map[string]attempt{}, map[string]history{}
	for _, a := range unfinished {
		byBuild[a.Build] = a
	}
	for _, v := range stored {
		byBuild[v.Build] = attempt{v, ready}
	}
	for _, a := range slices.SortedFunc(maps.Values(byBuild), func(a, b attempt) int { return byAge(a.Version, b.Version) }) {
		byTemplate[a.TemplateID] = append(byTemplate[a.TemplateID], a)
	}
	return slices.Collect(maps.Values(byTemplate))
}

func (c *Catalog) historyOf(text string) (history, error) {
	r, _ := parseReference(text)
	if found := histories(c.unfinished(func(b *build) bool { return b.isOf(r) }), c.stored(text)); len(found) > 0 {
		return found[0], nil
	} else if name := c.images.nameIn(text); name != "" {
		return history{{c.images.version(name, c.images.named[name]), ready}}, nil
	}
	return nil, notFound(text)
}

// byDefault gives the version that the bare name leads to, or else the last attempt.
func (h history) byDefault() (_ attempt, found bool) {
	if at := slices.IndexFunc(h, func(a attempt) bool { return !a.Tags[defaultTag].IsZero() }); at >= 0 {
		return h[at], true
	}
	return h[len(h)-1], false
}

type shownName struct {
	TemplateID string   `json:"templateID"`
	Names      []string `json:"names"`
	Aliases    []string `json:"aliases"`
	Public     bool     `json:"public"`
}

func (v Version) shownName() shownName {
	return shownName{TemplateID: v.TemplateID, Names: append([]string{}, strings.Fields(v.fullName())...), Aliases: append([]string{}, strings.Fields(v.Name)...)}
}

type shownContents struct {
	BuildID     string `json:"buildID"`
	CPUCount    int64  `json:"cpuCount"`
	MemoryMB    int64  `json:"memoryMB"`
	DiskSizeMB  int64  `json:"diskSizeMB"`
	EnvdVersion string `json:"envdVersion"`
}

type shownBuild struct {
	shownContents
	Status     string    `json:"status"`
	Tags       []string  `json:"tags"`
	CreatedAt  time.Time `json:"createdAt"`
	UpdatedAt  time.Time `json:"updatedAt"`
	FinishedAt time.Time `json:"finishedAt,omitzero"`
}

func (c *Catalog) shownBuild(a attempt) shownBuild {
	size := SizeOf(a.Size.Within(c.options.Bounds()))
	return shownBuild{
		shownContents{a.Build, size.CPUs, size.MemoryMB, c.options.Disk >> 20, daemon.Version},
		a.status, a.tagNames(), a.Created.UTC(), cmp.Or(a.Finished, a.Created).UTC(), a.Finished.UTC(),
	}
}

type shownTemplate struct {
	shownName
	shownContents
	BuildStatus  string      `json:"buildStatus"`
	BuildCount   int         `json:"buildCount"`
	DefaultBuild *shownBuild `json:"defaultBuild,omitempty"`
	IsDefault    bool        `json:"isDefault"`
	CreatedAt    time.Time   `json:"createdAt"`
	UpdatedAt    time.Time   `json:"updatedAt"`

	// The SDKs demand these, and the server does not keep them.
	CreatedBy     any `json:"createdBy"`
	LastSpawnedAt any `json:"lastSpawnedAt"`
	SpawnCount    int `json:"spawnCount"`
}

func (c *Catalog) shownTemplate(h history) shownTemplate {
	usual, hasDefault := h.byDefault()
	build, last := c.shownBuild(usual), h[len(h)-1]
	shown := shownTemplate{
		shownName: last.shownName(), shownContents: build.shownContents, BuildStatus: usual.status, BuildCount: len(h), IsDefault: last.BuiltIn,
		CreatedAt: h[0].Created.UTC(), UpdatedAt: c.shownBuild(last).UpdatedAt,
	}
	if hasDefault {
		shown.DefaultBuild = &build
	}
	return shown
}

func (c *Catalog) showTemplate(w http.ResponseWriter, r *http.Request) error {
	h, err := c.historyOf(r.PathValue("template"))
	if err != nil {
		return err
	}
	return web.Reply(w, http.StatusOK, c.shownTemplate(h))
}

// listTemplates has those that clients have built.
func (c *Catalog) listTemplates(w http.ResponseWriter, r *http.Request) error {
	all := slices.DeleteFunc(histories(c.unfinished(func(*build) bool { return true }), c.All()), func(h history) bool {
		return !slices.ContainsFunc(h, func(a attempt) bool { return a.Sandbox == "" })
	})
	return replyPage(w, r, all, func(h history) (time.Time, string) { return h[0].Created, h[0].TemplateID }, c.shownTemplate)
}

// showAlias knows only what a sandbox can start from, so that a client builds again after a failure.
func (c *Catalog) showAlias(w http.ResponseWriter, r *http.Request) error {
	text := r.PathValue("template")
	id := c.storedID(text)
	if id = cmp.Or(id, c.images.nameIn(text)); id == "" {
		if image, err := c.images.finder.Find(r.Context(), text); err != nil || image == "" {
			return cmp.Or(err, notFound(text))
		}
	}
	return web.Reply(w, http.StatusOK, map[string]any{"templateID": cmp.Or(id, text), "public": false})
}

func (c *Catalog) storedID(text string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	t, r, err := c.templateOf(text)
	if r.tag != "" {
		t, _, err = c.entryOf(text)
	}
	if err != nil {
		return ""
	}
	return t.id
}

type shownTag struct {
	Tag       string    `json:"tag"`
	BuildID   string    `json:"buildID"`
	CreatedAt time.Time `json:"createdAt"`
}

func (c *Catalog) listPart(w http.ResponseWriter, r *http.Request) error {
	list := map[string]func(http.ResponseWriter, *http.Request, history) error{"tags": listTags, "builds": c.listBuilds}[r.PathValue("part")]
	if list == nil {
		return web.NoRoute(w, r)
	}
	h, err := c.historyOf(r.PathValue("template"))
	if err != nil {
		return err
	}
	return list(w, r, h)
}

func listTags(w http.ResponseWriter, _ *http.Request, h history) error {
	tags := []shownTag{}
	for _, a := range h {
		for _, tag := range a.tagNames() {
			tags = append(tags, shownTag{tag, a.Build, a.Tags[tag].UTC()})
		}
	}
	return web.Reply(w, http.StatusOK, tags)
}

func (c *Catalog) listBuilds(w http.ResponseWriter, r *http.Request, h history) error {
	isWanted := func(filter string, has ...string) bool {
		wanted := strings.ToLower(strings.Join(r.URL.Query()[filter], ","))
		return wanted == "" || slices.ContainsFunc(strings.Split(wanted, ","), func(one string) bool { return slices.Contains(has, strings.TrimSpace(one)) })
	}
	h = slices.DeleteFunc(h, func(a attempt) bool { return !isWanted("statuses", a.status) || !isWanted("tags", a.tagNames()...) })
	return replyPage(w, r, h, func(a attempt) (time.Time, string) { return a.Created, a.Build }, c.shownBuild)
}
