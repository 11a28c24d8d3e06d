package fleet

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/proxy"
	"deltabox/golib/server/running"
	"deltabox/golib/server/templates"
	"deltabox/golib/server/web"
)

// Spec is all that the server knows of a sandbox, and the record of a paused one. Its maps and lists never change.
type Spec struct {
	Wishes
	ID    string `json:"id"`
	Token string `json:"token"`

	TemplateID string `json:"template"`
	Alias      string `json:"alias,omitempty"`
	// Origin is the stored checkpoint that it began in, if any.
	Origin string `json:"origin,omitempty"`
	// Inherited are the defaults of its template, or of the checkpoint that it last went to.
	Inherited running.Defaults `json:"inherited"`

	Started time.Time `json:"started"`
	// End is its timeout, or when it was paused.
	End time.Time `json:"end"`
	// Paused is the checkpoint of a paused sandbox.
	Paused    string `json:"paused,omitempty"`
	FilesOnly bool   `json:"filesOnly,omitempty"`
}

// Wishes are what a client asks of a new sandbox. Its forks have the same.
type Wishes struct {
	Env      map[string]string `json:"env,omitempty"`
	Metadata map[string]string `json:"metadata,omitempty"`
	Size     templates.Size    `json:"size"`
	Network  Network           `json:"network"`
	Timeout  time.Duration     `json:"timeout"`

	AutoPause      bool `json:"autoPause,omitempty"`
	PauseFilesOnly bool `json:"pauseFilesOnly,omitempty"`
	AutoResume     bool `json:"autoResume,omitempty"`
	// Retention is how long it may stay paused. Zero is for ever.
	Retention time.Duration `json:"retention,omitempty"`
	// Request lets a create be repeated, with no second sandbox.
	Request string `json:"request,omitempty"`
}

// Network can only narrow the operator's.
type Network struct {
	// Restricted allows nothing but Allowed.
	Restricted bool     `json:"restricted,omitempty"`
	Allowed    []string `json:"allowed,omitempty"`
	// HostMask replaces the Host of the requests to its ports.
	HostMask string `json:"hostMask,omitempty"`
}

// passedOn are the defaults that its checkpoints have.
func (s Spec) passedOn() running.Defaults { return s.Inherited.WithEnv(s.Env) }

func (s Spec) defaults() running.Defaults {
	return s.passedOn().WithEnv(map[string]string{"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": s.ID, "E2B_TEMPLATE_ID": s.TemplateID})
}

// Expiry is when the sandbox is killed or paused, and zero if it is kept.
func (s Spec) Expiry() time.Time {
	if s.Paused == "" {
		return s.End
	} else if s.Retention > 0 {
		return s.End.Add(s.Retention)
	}
	return time.Time{}
}

func (s Spec) flags() api.ForkFlags {
	if s.FilesOnly {
		return api.ForkFiles
	}
	return 0
}

// Bounds gives the network and the limits that a sandbox gets: its own, inside the operator's.
func (f *Fleet) Bounds(wishes Wishes) api.SandboxOptions {
	bounds := wishes.Size.Within(f.options.Bounds())
	if wishes.Network.Restricted {
		if bounds.Only = slices.Clone(wishes.Network.Allowed); len(bounds.Only) == 0 {
			bounds.Network = nil
		}
	}
	return bounds
}

// checkSize refuses what a client asks for beyond the operator's limits. A template's size is cut to fit instead.
func (f *Fleet) checkSize(size templates.Size) error {
	switch allowed := f.options.Bounds(); {
	case size.CPUs < 0 || size.MemoryMB < 0 || size.MemoryMB > templates.MaxMemoryMB:
		return web.Fail(http.StatusBadRequest, "cpuCount and memoryMB must be from 1 to %d", templates.MaxMemoryMB)
	case allowed.CPUs > 0 && size.CPUs > allowed.CPUs:
		return web.Fail(http.StatusBadRequest, "this server allows a sandbox %d processors, not %d", allowed.CPUs, size.CPUs)
	case allowed.Memory > 0 && size.MemoryMB<<20 > allowed.Memory:
		return web.Fail(http.StatusBadRequest, "this server allows a sandbox %d MiB, not %d", allowed.Memory>>20, size.MemoryMB)
	}
	return nil
}

func sizeOver(wanted, inherited templates.Size) templates.Size {
	return templates.Size{CPUs: cmp.Or(wanted.CPUs, inherited.CPUs), MemoryMB: cmp.Or(wanted.MemoryMB, inherited.MemoryMB)}
}

// CheckAllowed refuses hosts that lie outside the operator's network.
func (f *Fleet) CheckAllowed(hosts []string) error {
	if len(hosts) == 0 {
		return nil
	}
	allowed, err := proxy.New(f.options.Network, nil)
	if err == nil {
		err = allowed.Narrow(hosts)
	}
	if err != nil {
		return web.Fail(http.StatusForbidden, "allowOut: %v", err)
	}
	return nil
}
