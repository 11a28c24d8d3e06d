package control

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"deltabox/golib/server/fleet"
	"deltabox/golib/server/templates"
	"deltabox/golib/server/web"
)

const (
	maxTimeout   = 30 * 24 * time.Hour
	maxRetention = 100 * 366 * 24 * time.Hour
	maxForks     = 256
	// maxVariable is the kernel's limit for one NAME=value.
	maxVariable = 128<<10 - 1
	maxMetadata = 64 << 10
)

// seconds is a duration in a request, or nil.
type seconds = *int64

func duration(name string, given seconds, otherwise, longest time.Duration) (time.Duration, error) {
	if given == nil {
		return otherwise, nil
	} else if limit := int64(longest / time.Second); *given < 0 || *given > limit {
		return 0, web.Fail(http.StatusBadRequest, "%s must be from 0 to %d seconds", name, limit)
	}
	return time.Duration(*given) * time.Second, nil
}

func timeoutOf(given seconds) (time.Duration, error) {
	return duration("timeout", given, fleet.DefaultTimeout, maxTimeout)
}

func retentionOf(given seconds) (time.Duration, error) {
	if given != nil && *given == 0 {
		return 0, web.Fail(http.StatusBadRequest, "pausedRetentionSeconds must be null, or at least 1")
	}
	return duration("pausedRetentionSeconds", given, 0, maxRetention)
}

// isFalse tells a false that was given from one that was left out.
func isFalse(given *bool) bool { return given != nil && !*given }

// isEmpty reports an option that asks for nothing.
func isEmpty(given json.RawMessage) bool {
	return slices.Contains([]string{"", "null", "[]", "{}"}, string(given))
}

type newSandbox struct {
	TemplateID             string
	Timeout                seconds
	CPUCount, MemoryMB     int64
	Metadata, EnvVars      map[string]string
	AutoPause              bool
	AutoPauseMemory        *bool
	AutoResume             struct{ Enabled bool }
	PausedRetentionSeconds seconds
	Internet               *bool `json:"allow_internet_access"`
	Network                networkRequest

	MCP, IAM, VolumeMounts json.RawMessage
}

func (p *Plane) create(w http.ResponseWriter, r *http.Request) error {
	var asked newSandbox
	if err := web.Read(r, web.MaxJSON, &asked); err != nil {
		return err
	}
	wishes, err := p.wishesOf(asked)
	if err != nil {
		return err
	}
	wishes.Request = r.Header.Get("Idempotency-Key")
	box, err := p.Fleet.Create(r.Context(), cmp.Or(asked.TemplateID, "base"), wishes)
	if err != nil {
		return err
	}
	return web.Reply(w, http.StatusCreated, p.opened(box.Spec()))
}

func (p *Plane) wishesOf(asked newSandbox) (wishes fleet.Wishes, err error) {
	switch {
	case !isEmpty(asked.MCP):
		return wishes, web.Unsupported("the MCP gateway")
	case !isEmpty(asked.IAM):
		return wishes, web.Unsupported("workload identities")
	case !isEmpty(asked.VolumeMounts):
		return wishes, web.Unsupported("volumes")
	case asked.AutoResume.Enabled && isFalse(asked.AutoPauseMemory):
		return wishes, web.Fail(http.StatusBadRequest, "a sandbox that pauses without its memory cannot resume by itself")
	}
	wishes = fleet.Wishes{
		Env: asked.EnvVars, Metadata: asked.Metadata, Size: templates.Size{CPUs: asked.CPUCount, MemoryMB: asked.MemoryMB},
		AutoPause: asked.AutoPause, PauseFilesOnly: isFalse(asked.AutoPauseMemory), AutoResume: asked.AutoResume.Enabled,
	}
	var badTimeout, badRetention, badNetwork error
	wishes.Timeout, badTimeout = timeoutOf(asked.Timeout)
	wishes.Retention, badRetention = retentionOf(asked.PausedRetentionSeconds)
	wishes.Network, badNetwork = p.networkOf(asked.Network, asked.Internet)
	return wishes, cmp.Or(badTimeout, badRetention, badNetwork, checkEnv(asked.EnvVars), checkMetadata(asked.Metadata))
}

// checkEnv refuses now what would make every command fail.
func checkEnv(env map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(env[name], 0) || len(name)+len(env[name]) >= maxVariable {
			return web.Fail(http.StatusBadRequest, "%.100q cannot be a variable: it is empty, has = or NUL in it, or passes 128 KiB", name)
		}
	}
	return nil
}

func checkMetadata(metadata map[string]string) error {
	size := 0
	for key, value := range metadata {
		size += len(key) + len(value)
	}
	if size > maxMetadata {
		return web.Fail(http.StatusBadRequest, "the metadata has %d bytes, and the limit is %d", size, maxMetadata)
	}
	return nil
}

func (p *Plane) fork(w http.ResponseWriter, r *http.Request, box *fleet.Sandbox) error {
	asked := struct {
		Timeout seconds
		Count   int
	}{Count: 1}
	if err := web.Read(r, web.MaxJSON, &asked); err != nil {
		return err
	}
	timeout, err := timeoutOf(asked.Timeout)
	if err != nil {
		return err
	} else if asked.Count < 1 || asked.Count > maxForks {
		return web.Fail(http.StatusBadRequest, "count must be from 1 to %d", maxForks)
	}
	forks, err := box.Fork(r.Context(), asked.Count, timeout)
	if err != nil {
		return err
	}
	var results []map[string]openedSandbox
	for _, fork := range forks {
		results = append(results, map[string]openedSandbox{"sandbox": p.opened(fork.Spec())})
	}
	return web.Reply(w, http.StatusCreated, results)
}
