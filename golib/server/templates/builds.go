package templates

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"deltabox/golib/fault"
	"deltabox/golib/server/templates/steps"
	"deltabox/golib/server/web"
)

const (
	maxBuilding = 20
	// maxRemembered bounds the builds that wait for their steps, or whose log is kept.
	maxRemembered = 256
	maxBuildTime  = time.Hour
	maxSteps      = 1000
	maxRecipe     = 4 << 20
)

// The states of a build.
const waiting, building, ready, failed = "waiting", "building", "ready", "error"

// build is one of this server's. Only its result is stored.
type build struct {
	version Version
	journal journal

	// The catalog's mu guards the rest.
	status   string
	reason   *reason
	finished time.Time
	cancel   context.CancelCauseFunc
}

type reason struct {
	Message string `json:"message"`
	Step    string `json:"step,omitempty"`
}

// recipe is what a build is to do.
type recipe struct {
	FromImage, FromTemplate string
	FromImageRegistry       json.RawMessage
	Force                   bool
	Steps                   []steps.Step
	StartCmd, ReadyCmd      string
}

func (r recipe) check() error {
	switch {
	case len(r.FromImageRegistry) > 0 && string(r.FromImageRegistry) != "null":
		return web.Unsupported("a client's credentials for a registry: the operator can log in to it with Docker, or pull the image into the server's store")
	case (r.FromImage == "") == (r.FromTemplate == ""):
		return web.Fail(http.StatusBadRequest, "a build starts from either an image or a template")
	case len(r.Steps) > maxSteps:
		return web.Fail(http.StatusBadRequest, "a build can have %d steps", maxSteps)
	}
	for i, step := range r.Steps {
		if err := step.Check(); err != nil {
			return web.Fail(http.StatusBadRequest, "step %d: %v", i+1, err)
		}
	}
	return nil
}

func (r recipe) hashes() (all []string) {
	for _, step := range r.Steps {
		if step.Type == "COPY" {
			all = append(all, step.FilesHash)
		}
	}
	return all
}

// checkRoom needs mu. Harbor waits for a refusal that has these words.
func (c *Catalog) checkRoom() error {
	if len(slices.DeleteFunc(slices.Clone(c.builds), func(b *build) bool { return b.status != building })) >= maxBuilding {
		return web.Fail(http.StatusTooManyRequests, "the server has its maximum number of concurrent builds, which is %d", maxBuilding)
	}
	return nil
}

// announce adds a build that waits for its recipe.
func (c *Catalog) announce(v Version) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.checkRoom(); err != nil {
		return err
	}
	if len(c.builds) >= maxRemembered {
		oldest := slices.IndexFunc(c.builds, func(b *build) bool {
			return b.status != building && (b.status != waiting || time.Since(b.version.Created) > maxBuildTime)
		})
		if oldest < 0 {
			oldest = slices.IndexFunc(c.builds, func(b *build) bool { return b.status == waiting })
		}
		c.builds = slices.Delete(c.builds, oldest, oldest+1)
	}
	c.builds = append(c.builds, &build{version: v, status: waiting})
	return nil
}

func (b *build) isOf(r reference) bool {
	v := b.version
	return r.name != "" && (r.name == v.TemplateID || r.name == v.Name) && (r.namespace == "" || v.Namespace == "" || r.namespace == v.Namespace)
}

// buildOf needs mu.
func (c *Catalog) buildOf(template, id string) (*build, error) {
	r, _ := parseReference(template)
	if at := slices.IndexFunc(c.builds, func(b *build) bool { return b.version.Build == id && b.isOf(r) }); at >= 0 {
		return c.builds[at], nil
	}
	return nil, web.Fail(http.StatusNotFound, "build %.64q of template %.200q was not found", id, template)
}

var errDeleted = errors.New("the template was deleted during the build")

// forgetBuilds needs mu, and reports that the template had some. One that it ends stays, to tell its client why.
func (c *Catalog) forgetBuilds(r reference) (had bool) {
	c.builds = slices.DeleteFunc(c.builds, func(b *build) bool {
		if !b.isOf(r) {
			return false
		} else if had = true; b.status == building {
			b.cancel(errDeleted)
		}
		return b.status != building
	})
	return had
}

// begin returns once the build is under way.
func (c *Catalog) begin(template, id string, r recipe) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	b, err := c.buildOf(template, id)
	if err != nil {
		return err
	} else if b.status != waiting {
		return web.Fail(http.StatusBadRequest, "build %s has been started before", id)
	} else if err := c.checkRoom(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(c.life)
	if err := cmp.Or(r.check(), c.archives.Keep(ctx, r.hashes())); err != nil {
		cancel(err)
		b.end(err)
		return err
	}
	b.status, b.cancel = building, cancel
	c.inBackground(func() {
		err := c.performInTime(ctx, b, r)
		c.mu.Lock()
		defer c.mu.Unlock()
		b.end(err)
	}, func() { cancel(nil) })
	return nil
}

func (c *Catalog) performInTime(ctx context.Context, b *build, r recipe) (err error) {
	defer fault.Recover(&err)
	ctx, cancel := context.WithTimeoutCause(ctx, maxBuildTime, fmt.Errorf("the build has passed its limit of %v", maxBuildTime))
	defer cancel()
	if err := c.perform(ctx, b, r); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// end needs the catalog's mu.
func (b *build) end(err error) {
	if b.finished = time.Now(); err != nil {
		b.status, b.reason = failed, &reason{err.Error(), b.journal.end("error", err.Error())}
		return
	}
	b.status = ready
	b.journal.end("info", b.version.Reference()+" is ready")
}
