package control

import (
	"net/http"

	"deltabox/golib/server/fleet"
	"deltabox/golib/server/templates"
	"deltabox/golib/server/web"
)

func kill(w http.ResponseWriter, r *http.Request, box *fleet.Sandbox) error {
	return done(w, box.Kill(r.Context()))
}

func (p *Plane) connect(w http.ResponseWriter, r *http.Request, box *fleet.Sandbox) error {
	var asked struct {
		Timeout            seconds
		Memory             *bool
		CPUCount, MemoryMB int64
	}
	if err := web.Read(r, web.MaxJSON, &asked); err != nil {
		return err
	}
	timeout, err := timeoutOf(asked.Timeout)
	if err != nil {
		return err
	}
	size := templates.Size{CPUs: asked.CPUCount, MemoryMB: asked.MemoryMB}
	resumed, err := box.Connect(r.Context(), fleet.Resumption{Timeout: timeout, FilesOnly: isFalse(asked.Memory), Size: size})
	if err != nil {
		return err
	} else if resumed {
		return web.Reply(w, http.StatusCreated, p.opened(box.Spec()))
	}
	return web.Reply(w, http.StatusOK, p.opened(box.Spec()))
}

func pause(w http.ResponseWriter, r *http.Request, box *fleet.Sandbox) error {
	var asked struct{ Memory *bool }
	if err := web.Read(r, web.MaxJSON, &asked); err != nil {
		return err
	}
	return done(w, box.Pause(r.Context(), isFalse(asked.Memory)))
}

func setTimeout(w http.ResponseWriter, r *http.Request, box *fleet.Sandbox) error {
	var asked struct{ Timeout seconds }
	if err := web.Read(r, web.MaxJSON, &asked); err != nil {
		return err
	} else if asked.Timeout == nil {
		return web.Fail(http.StatusBadRequest, "timeout is missing")
	}
	timeout, err := timeoutOf(asked.Timeout)
	if err != nil {
		return err
	}
	return done(w, box.SetTimeout(r.Context(), timeout, false))
}

func refresh(w http.ResponseWriter, r *http.Request, box *fleet.Sandbox) error {
	var asked struct{ Duration seconds }
	if err := web.Read(r, web.MaxJSON, &asked); err != nil {
		return err
	}
	timeout, err := duration("duration", asked.Duration, fleet.DefaultTimeout, maxTimeout)
	if err != nil {
		return err
	}
	return done(w, box.SetTimeout(r.Context(), timeout, true))
}

func setRetention(w http.ResponseWriter, r *http.Request, box *fleet.Sandbox) error {
	var asked struct{ PausedRetentionSeconds seconds }
	if err := web.Read(r, web.MaxJSON, &asked); err != nil {
		return err
	}
	retention, err := retentionOf(asked.PausedRetentionSeconds)
	if err != nil {
		return err
	}
	return done(w, box.SetRetention(r.Context(), retention))
}
