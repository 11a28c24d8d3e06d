// Package templates has all that a sandbox can start from: the operator's templates, those that clients build, and
// snapshots. Each version of one is a checkpoint.
package templates

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/log"
	"deltabox/golib/server/operator"
	"deltabox/golib/server/records"
	"deltabox/golib/server/running"
	"deltabox/golib/server/web"
)

const (
	defaultTag = "default"
	// MaxVersions bounds the snapshots and the builds together.
	MaxVersions = 100_000
)

// Version is one state of a template, and its record.
type Version struct {
	Checkpoint string           `json:"checkpoint"`
	TemplateID string           `json:"template"`
	Name       string           `json:"name,omitempty"`
	Created    time.Time        `json:"created"`
	Defaults   running.Defaults `json:"defaults"`
	Size       Size             `json:"size"`
	// Tags say when each was assigned. The newest assignment holds, so moving a tag writes one record.
	Tags map[string]time.Time `json:"tags"`
	// Sandbox is the one that a snapshot was taken of.
	Sandbox   string `json:"sandbox,omitempty"`
	FilesOnly bool   `json:"filesOnly,omitempty"`
	// BuiltIn is one of the operator's, whose checkpoint lasts only as long as the server.
	BuiltIn bool `json:"-"`
}

// Size is what a client has asked for. Zero is the operator's limit.
type Size struct {
	CPUs     int64 `json:"cpus,omitempty"`
	MemoryMB int64 `json:"memoryMB,omitempty"`
}

// Reference is how clients name the version.
func (v Version) Reference() string { return cmp.Or(v.Name, v.TemplateID) + ":" + defaultTag }

// Options are the operator's.
type Options struct {
	operator.Settings
	Templates map[string]string // images, by the names that clients use
}

// Catalog is safe for concurrent use.
type Catalog struct {
	store   api.Store
	options Options
	shelf   *records.Shelf[Version]
	builtIn map[string]*builtIn

	mu       sync.Mutex         // guards versions
	versions map[string]Version // by checkpoint
}

// Open reads what earlier servers stored in a directory, and makes the default template.
func Open(ctx context.Context, store api.Store, dir string, options Options) (c *Catalog, err error) {
	c = &Catalog{store: store, options: options, builtIn: builtInsOf(options)}
	if c.shelf, c.versions, err = records.Open[Version](ctx, store, dir); err != nil {
		return nil, err
	}
	_, _, err = c.Find(ctx, baseName)
	return c, err
}

// Find takes NAME or ID, each with an optional :TAG.
func (c *Catalog) Find(ctx context.Context, reference string) (Version, api.Checkpoint, error) {
	name, tag, _ := strings.Cut(reference, ":")
	version, found := c.tagged(name, cmp.Or(tag, defaultTag))
	if own := c.builtIn[name]; !found && own != nil && cmp.Or(tag, defaultTag) == defaultTag {
		return own.get(ctx, c, name)
	} else if !found {
		return version, nil, web.Fail(http.StatusNotFound, "template %.200q was not found", reference)
	}
	info, err := c.store.Find(nil, version.Checkpoint)
	return version, info.Checkpoint, err
}

func (c *Catalog) tagged(name, tag string) (newest Version, found bool) {
	for _, v := range c.versionsOf(name) {
		if assigned, has := v.Tags[tag]; has && assigned.After(newest.Tags[tag]) {
			newest, found = v, true
		}
	}
	return newest, found
}

func (c *Catalog) versionsOf(name string) (all []Version) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, v := range c.versions {
		if name != "" && (v.TemplateID == name || v.Name == name) {
			all = append(all, v)
		}
	}
	return all
}

// All lists the stored versions.
func (c *Catalog) All() []Version {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.versions))
}

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$`)

// CheckSnapshot refuses what AddSnapshot would, before a checkpoint is taken.
func (c *Catalog) CheckSnapshot(name string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if name != "" && !validName.MatchString(name) {
		return web.Fail(http.StatusBadRequest, "a name has up to 128 letters, digits, dots, dashes and underscores, unlike %.200q", name)
	} else if len(c.versions) >= MaxVersions {
		return web.Fail(http.StatusTooManyRequests, "the server has its limit of %d snapshots and builds: delete some", MaxVersions)
	}
	return nil
}

// AddSnapshot takes over a checkpoint, and persists it. It takes the place of an earlier snapshot with its name.
func (c *Catalog) AddSnapshot(ctx context.Context, checkpoint api.Checkpoint, v Version) (Version, error) {
	v.Checkpoint, v.TemplateID, v.Created = checkpoint.ID(), checkpoint.ID(), time.Now()
	v.Tags = map[string]time.Time{defaultTag: v.Created}
	earlier := c.versionsOf(v.Name)
	if len(earlier) > 0 {
		v.TemplateID = earlier[0].TemplateID
	}
	if err := c.shelf.Add(ctx, checkpoint, v); err != nil {
		return v, err
	}
	if c.options.MicroVM {
		_ = checkpoint.Release() // or its machine would outlive the sandbox
	}
	c.mu.Lock()
	c.versions[v.Checkpoint] = v
	c.mu.Unlock()
	for _, old := range earlier {
		log.Failure(ctx, "remove a snapshot that has been replaced", c.remove(old))
	}
	return v, nil
}

// Delete removes every version of a template. Its sandboxes go on.
func (c *Catalog) Delete(reference string) error {
	name, _, _ := strings.Cut(reference, ":")
	all := c.versionsOf(name)
	if len(all) == 0 {
		return web.Fail(http.StatusNotFound, "template %.200q was not found", reference)
	}
	for _, v := range all {
		if err := c.remove(v); err != nil {
			return err
		}
	}
	return nil
}

func (c *Catalog) remove(v Version) error {
	if err := c.shelf.Remove(v.Checkpoint); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.versions, v.Checkpoint)
	return nil
}
