// Package templates has all that a sandbox can start from: the operator's templates and images, the templates that
// clients build, and snapshots. Each version of one is a checkpoint.
package templates

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"deltabox/golib/api"
	"deltabox/golib/fault"
	"deltabox/golib/log"
	"deltabox/golib/server/operator"
	"deltabox/golib/server/records"
	"deltabox/golib/server/templates/steps"
	"deltabox/golib/server/templates/uploads"
	"deltabox/golib/server/web"
)

// MaxVersions bounds the snapshots and the builds together.
const MaxVersions = 100_000

// Options are the operator's.
type Options struct {
	operator.Settings
	Templates map[string]string // images, by the names that clients use
}

// Catalog is safe for concurrent use.
type Catalog struct {
	store    api.Store
	options  Options
	shelf    *records.Shelf[Version]
	images   *images
	steps    *cache[steps.State]
	archives *uploads.Archives

	life    context.Context
	end     context.CancelFunc
	working sync.WaitGroup

	// editing is held while records are rewritten. New versions do not wait for it.
	editing sync.Mutex

	mu           sync.Mutex           // guards the rest
	byName       map[string]*template // and by id
	byCheckpoint map[string]*entry
	beingTagged  *entry
	latest       time.Time
	builds       []*build // the oldest first
}

// Open reads what earlier servers stored in a directory, and makes the operator's templates.
func Open(ctx context.Context, store api.Store, dir string, options Options) (c *Catalog, err error) {
	c = &Catalog{
		store: store, options: options, steps: newCache[steps.State](maxCachedSteps),
		byName: map[string]*template{}, byCheckpoint: map[string]*entry{},
	}
	var stored map[string]Version
	if c.shelf, stored, err = records.Open[Version](ctx, store, dir); err != nil {
		return nil, err
	} else if c.archives, err = uploads.Open(filepath.Join(filepath.Dir(dir), "uploads")); err != nil {
		return nil, err
	}
	c.life, c.end = context.WithCancel(ctx)
	if c.images, err = openImages(c.life, store, options); err != nil {
		c.Close()
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, v := range slices.SortedFunc(maps.Values(stored), byAge) {
		c.link(&entry{Version: v})
	}
	for _, t := range c.byName {
		c.prune(t)
	}
	c.inBackground(c.sweep, func() {})
	return c, nil
}

func byAge(a, b Version) int { return a.Created.Compare(b.Created) }

// Close ends the builds, and returns once they have left nothing.
func (c *Catalog) Close() {
	c.mu.Lock()
	c.end()
	c.mu.Unlock()
	c.working.Wait()
	log.Failure(c.life, "remove the uploads", c.archives.Close())
}

// inBackground needs mu. It always calls ended, but leaves the work undone once the server is stopping.
func (c *Catalog) inBackground(work, ended func()) {
	if c.life.Err() != nil {
		ended()
		return
	}
	c.working.Add(1)
	fault.Go(func() {
		defer c.working.Done()
		defer ended()
		work()
	}, nil)
}

func (c *Catalog) sweep() {
	for each := time.Tick(time.Minute); ; {
		select {
		case <-c.life.Done():
			return
		case <-each:
			c.archives.Sweep()
			c.steps.sweep()
			c.images.referenced.sweep()
		}
	}
}

// Find takes a name or an id, each with an optional :TAG, the checkpoint of a stored version, or the reference of an image
// in the store. The checkpoint is usable until ctx ends, which a deletion waits for.
func (c *Catalog) Find(ctx context.Context, text string) (Version, api.Checkpoint, error) {
	c.mu.Lock()
	t, e, missing := c.entryOf(text)
	if missing != nil {
		c.mu.Unlock()
		return c.images.find(ctx, text, missing)
	}
	e.lend(ctx)
	version := t.present(e)
	c.mu.Unlock()
	info, err := c.store.Find(nil, version.Checkpoint)
	return version, info.Checkpoint, err
}

// All lists the stored versions.
func (c *Catalog) All() (all []Version) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.byCheckpoint {
		all = append(all, c.byName[e.TemplateID].present(e))
	}
	return all
}

// draft gives a new version its name and its tags, which it takes from those that were drafted before it.
func (c *Catalog) draft(text string, tags []string, v Version) (_ Version, err error) {
	var r reference
	if text != "" {
		if r, err = parseReference(text); err != nil {
			return v, err
		}
	}
	if r.tag != "" || len(tags) == 0 {
		tags = append(tags, cmp.Or(r.tag, defaultTag))
	}
	if tags, err = parseTags(tags); err != nil {
		return v, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch t := c.byName[r.name]; {
	case len(c.byCheckpoint) >= MaxVersions:
		return v, web.Fail(http.StatusTooManyRequests, "the server has its limit of %d snapshots and builds: delete some", MaxVersions)
	case t != nil && !t.takes(r.namespace):
		return v, web.Fail(http.StatusBadRequest, "the server has one team, in which %s/%s has taken that name", t.namespace, t.name)
	case t != nil:
		v.TemplateID, v.Namespace, v.Name = t.id, cmp.Or(t.namespace, r.namespace), t.name
	case isID(r.name) || r.name == "tags" || r.name == "aliases": // the last two are parts of routes
		return v, web.Fail(http.StatusBadRequest, "the name %q is reserved", r.name)
	case r.name != "":
		v.TemplateID, v.Namespace, v.Name = idOf(r.name), r.namespace, r.name
	}
	if v.Name == "" {
		v.Namespace = ""
	}
	v.Build, v.Created, v.Tags = uuid.NewString(), c.stamp(), map[string]time.Time{}
	for _, tag := range tags {
		v.Tags[tag] = v.Created
	}
	return v, nil
}

// add takes over a checkpoint, and persists it. Nothing is added once ctx has ended.
func (c *Catalog) add(ctx context.Context, checkpoint api.Checkpoint, v Version) (Version, error) {
	v.Checkpoint, v.TemplateID, v.Finished = checkpoint.ID(), cmp.Or(v.TemplateID, checkpoint.ID()), time.Now()
	if err := c.shelf.Add(ctx, checkpoint, v); err != nil {
		return v, err
	}
	if c.options.MicroVM {
		_ = checkpoint.Release() // or its machine would outlive the sandbox
	}
	c.mu.Lock()
	err := ctx.Err()
	if err == nil {
		c.prune(c.link(&entry{Version: v}))
	}
	c.mu.Unlock()
	if err != nil {
		log.Failure(ctx, "remove a version that came too late", c.shelf.Remove(v.Checkpoint))
	}
	return v, err
}

// CheckSnapshot refuses what AddSnapshot would, before a checkpoint is taken.
func (c *Catalog) CheckSnapshot(name string) error {
	_, err := c.draft(name, nil, Version{})
	return err
}

// AddSnapshot takes over a checkpoint, and persists it. It takes its tag from an earlier version under its name.
func (c *Catalog) AddSnapshot(ctx context.Context, checkpoint api.Checkpoint, v Version) (Version, error) {
	v, err := c.draft(v.Name, nil, v)
	if err != nil {
		_ = checkpoint.Release() // it never fails
		return v, err
	}
	return c.add(ctx, checkpoint, v)
}

// remove takes one that is no longer listed. Hold no lock: a rollback to it may be waiting for a snapshot.
func (c *Catalog) remove(e *entry) error {
	e.users.Wait()
	return c.shelf.Remove(e.Checkpoint)
}
