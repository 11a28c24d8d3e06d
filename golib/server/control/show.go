package control

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"deltabox/golib/server/daemon"
	"deltabox/golib/server/fleet"
	"deltabox/golib/server/templates"
	"deltabox/golib/server/web"
)

// identity is what every description of a sandbox has.
type identity struct {
	SandboxID   string `json:"sandboxID"`
	TemplateID  string `json:"templateID"`
	Alias       string `json:"alias,omitempty"`
	ClientID    string `json:"clientID"`
	EnvdVersion string `json:"envdVersion"`
	CPUCount    int64  `json:"cpuCount"`
	MemoryMB    int64  `json:"memoryMB"`
}

// access has the one token twice: the code interpreter takes either, so they could not open different things.
type access struct {
	Token        string `json:"envdAccessToken"`
	TrafficToken string `json:"trafficAccessToken"`
	Domain       string `json:"domain"`
}

type openedSandbox struct {
	identity
	access
}

type listedSandbox struct {
	identity
	State      string            `json:"state"`
	Metadata   map[string]string `json:"metadata,omitempty"`
	StartedAt  time.Time         `json:"startedAt"`
	EndAt      time.Time         `json:"endAt"`
	DiskSizeMB int64             `json:"diskSizeMB"`
	Retention  *int64            `json:"pausedRetentionSeconds"`
	ExpiresAt  *time.Time        `json:"expiresAt"`
}

type detailedSandbox struct {
	listedSandbox
	access
	Internet  bool   `json:"allowInternetAccess"`
	PauseMode string `json:"pauseMode,omitempty"`
	Lifecycle struct {
		AutoResume bool   `json:"autoResume"`
		OnTimeout  string `json:"onTimeout"`
	} `json:"lifecycle"`
	Network struct {
		Public   bool     `json:"allowPublicTraffic"`
		AllowOut []string `json:"allowOut,omitempty"`
		DenyOut  []string `json:"denyOut,omitempty"`
		HostMask string   `json:"maskRequestHost,omitempty"`
	} `json:"network"`
}

func (p *Plane) identify(spec fleet.Spec) identity {
	size := templates.SizeOf(p.Fleet.Bounds(spec.Wishes))
	return identity{
		SandboxID: spec.ID, TemplateID: spec.TemplateID, Alias: spec.Alias, ClientID: "deltabox", EnvdVersion: daemon.Version,
		CPUCount: size.CPUs, MemoryMB: size.MemoryMB,
	}
}

func (p *Plane) opened(spec fleet.Spec) openedSandbox {
	return openedSandbox{p.identify(spec), access{spec.Token, spec.Token, p.Domain}}
}

func stateOf(spec fleet.Spec) string {
	if spec.Paused != "" {
		return "paused"
	}
	return "running"
}

func (p *Plane) listed(spec fleet.Spec) listedSandbox {
	listed := listedSandbox{
		identity: p.identify(spec), State: stateOf(spec), Metadata: spec.Metadata,
		StartedAt: spec.Started.UTC(), EndAt: spec.End.UTC(), DiskSizeMB: p.Fleet.Bounds(spec.Wishes).Disk >> 20,
	}
	if spec.Retention > 0 {
		if listed.Retention = new(int64(spec.Retention / time.Second)); spec.Paused != "" {
			listed.ExpiresAt = new(spec.Expiry().UTC())
		}
	}
	return listed
}

func (p *Plane) show(w http.ResponseWriter, _ *http.Request, box *fleet.Sandbox) error {
	spec := box.Spec()
	shown := detailedSandbox{listedSandbox: p.listed(spec), access: p.opened(spec).access}
	shown.Internet = !spec.Network.Restricted && len(p.Fleet.Bounds(spec.Wishes).Network) > 0
	if shown.Lifecycle.AutoResume, shown.Lifecycle.OnTimeout = spec.AutoResume, "kill"; spec.AutoPause {
		shown.Lifecycle.OnTimeout = "pause"
	}
	if shown.Network.HostMask = spec.Network.HostMask; spec.Network.Restricted {
		shown.Network.AllowOut, shown.Network.DenyOut = spec.Network.Allowed, []string{everywhere}
	}
	if spec.Paused != "" {
		shown.PauseMode = map[bool]string{false: "full", true: "filesystem"}[spec.FilesOnly]
	}
	return web.Reply(w, http.StatusOK, shown)
}

func (p *Plane) listRunning(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	query.Set("state", "running")
	query.Set("limit", "10000") // this route has no pages
	r.URL.RawQuery = query.Encode()
	return p.list(w, r)
}

func (p *Plane) list(w http.ResponseWriter, r *http.Request) error {
	matches, err := filterOf(r.URL.Query())
	if err != nil {
		return err
	}
	var matching []fleet.Spec
	for _, box := range p.Fleet.All() {
		if spec := box.Spec(); matches(spec) {
			matching = append(matching, spec)
		}
	}
	page, err := web.Page(w, r, matching, func(spec fleet.Spec) (time.Time, string) { return spec.Started, spec.ID })
	if err != nil {
		return err
	}
	listed := []listedSandbox{}
	for _, spec := range page {
		listed = append(listed, p.listed(spec))
	}
	return web.Reply(w, http.StatusOK, listed)
}

func filterOf(query url.Values) (func(fleet.Spec) bool, error) {
	metadata, err := metadataOf(query.Get("metadata"))
	if err != nil {
		return nil, web.Fail(http.StatusBadRequest, "metadata: %v", err)
	}
	var after time.Time
	if text := query.Get("startedAfter"); text != "" {
		if after, err = time.Parse(time.RFC3339, text); err != nil {
			return nil, web.Fail(http.StatusBadRequest, "startedAfter: %v", err)
		}
	}
	template, states := query.Get("template"), strings.Split(cmp.Or(strings.Join(query["state"], ","), "running,paused"), ",")
	if slices.ContainsFunc(states, func(state string) bool { return state != "running" && state != "paused" }) {
		return nil, web.Fail(http.StatusBadRequest, `a state is "running" or "paused"`)
	}
	return func(spec fleet.Spec) bool {
		for key, wanted := range metadata {
			if value, has := spec.Metadata[key]; !has || value != wanted {
				return false
			}
		}
		return slices.Contains(states, stateOf(spec)) && !spec.Started.Before(after) &&
			(template == "" || template == spec.TemplateID || template == spec.Alias)
	}, nil
}

// metadataOf reads a query inside the query, whose keys and values the SDKs escape once more.
func metadataOf(text string) (map[string]string, error) {
	pairs, err := url.ParseQuery(text)
	metadata := map[string]string{}
	for escaped := range pairs {
		key, badKey := url.PathUnescape(escaped)
		value, badValue := url.PathUnescape(pairs.Get(escaped))
		metadata[key], err = value, cmp.Or(err, badKey, badValue)
	}
	return metadata, err
}
