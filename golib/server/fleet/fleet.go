// Package fleet has the server's sandboxes, running and paused, and ends them at their timeouts.
package fleet

import (
	"context"
	"crypto/rand"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"deltabox/golib/api"
	"deltabox/golib/fault"
	"deltabox/golib/log"
	"deltabox/golib/server/operator"
	"deltabox/golib/server/records"
	"deltabox/golib/server/templates"
	"deltabox/golib/server/web"
)

// MaxPaused bounds the sandboxes that clients pause. One that pauses at its timeout is never refused.
const MaxPaused = 100_000

// Options are the operator's.
type Options struct {
	operator.Settings
	MaxRunning int
	// Notify is told when a sandbox is "created", "forked", "paused", "resumed", "rolled back", "killed" or "expired".
	Notify func(event, sandbox string)
}

// Fleet is safe for concurrent use.
type Fleet struct {
	store    api.Store
	catalog  *templates.Catalog
	shelf    *records.Shelf[Spec]
	options  Options
	creating singleflight.Group

	mu          sync.Mutex // guards the rest
	sandboxes   map[string]*Sandbox
	requests    map[string]*Sandbox // by Wishes.Request
	checkpoints map[string]Checkpoint
	running     int // with those that are starting
}

// Open finds the sandboxes that earlier servers left paused in a directory.
func Open(ctx context.Context, store api.Store, catalog *templates.Catalog, dir string, options Options) (*Fleet, error) {
	shelf, paused, err := records.Open[Spec](ctx, store, dir)
	if err != nil {
		return nil, err
	}
	f := &Fleet{
		store: store, catalog: catalog, shelf: shelf, options: options,
		sandboxes: map[string]*Sandbox{}, requests: map[string]*Sandbox{}, checkpoints: map[string]Checkpoint{},
	}
	for _, spec := range paused {
		f.add(spec, nil)
	}
	return f, nil
}

// NotFound has the words by which the SDKs know that a sandbox has gone.
func NotFound(status int, id string) error {
	return web.Fail(status, "sandbox %.64s was not found", id)
}

// Get gives a running or a paused sandbox.
func (f *Fleet) Get(id string) (*Sandbox, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if box := f.sandboxes[id]; box != nil {
		return box, nil
	}
	return nil, NotFound(http.StatusNotFound, id)
}

// All lists them.
func (f *Fleet) All() []*Sandbox {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Values(f.sandboxes))
}

// Count says how many there are.
func (f *Fleet) Count() (running, paused int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.running, max(len(f.sandboxes)-f.running, 0)
}

// Create starts a sandbox from a template or a snapshot.
func (f *Fleet) Create(ctx context.Context, template string, wishes Wishes) (*Sandbox, error) {
	if wishes.Request == "" {
		return f.create(ctx, template, wishes)
	}
	made, err, _ := f.creating.Do(wishes.Request, func() (any, error) {
		f.mu.Lock()
		earlier := f.requests[wishes.Request]
		f.mu.Unlock()
		if earlier != nil {
			return earlier, nil
		}
		return f.create(context.WithoutCancel(ctx), template, wishes) // a second caller may be waiting
	})
	return made.(*Sandbox), err
}

func (f *Fleet) create(ctx context.Context, template string, wishes Wishes) (*Sandbox, error) {
	if err := f.checkSize(wishes.Size); err != nil {
		return nil, err
	}
	ctx, opened := context.WithCancel(ctx) // the catalog keeps the version until then
	defer opened()
	version, checkpoint, err := f.catalog.Find(ctx, template)
	if err != nil {
		return nil, err
	}
	wishes.Size = sizeOver(wishes.Size, version.Size)
	spec := Spec{Wishes: wishes, TemplateID: version.TemplateID, Alias: version.Name, Inherited: version.Defaults, FilesOnly: version.FilesOnly}
	if !version.BuiltIn {
		spec.Origin = version.Checkpoint
	}
	boxes, err := f.start(1, func() (api.Sandboxes, error) {
		return checkpoint.Open("", f.Bounds(wishes), spec.flags()|api.ForkReseed).Within(ctx)
	})
	if err != nil {
		return nil, err
	}
	return f.addNew("created", spec, boxes[0]), nil
}

// start counts that many more as running, unless open fails.
func (f *Fleet) start(count int, open func() (api.Sandboxes, error)) ([]api.Sandbox, error) {
	f.mu.Lock()
	fits := f.running+count <= f.options.MaxRunning
	if fits {
		f.running += count
	}
	f.mu.Unlock()
	if !fits {
		return nil, web.Fail(http.StatusTooManyRequests, "this server runs %d sandboxes at most: kill or pause some", f.options.MaxRunning)
	}
	opened, err := open()
	if err != nil {
		f.stopped(count)
	}
	return opened.Sandboxes, err
}

func (f *Fleet) stopped(count int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.running -= count
}

func (f *Fleet) addNew(event string, spec Spec, opened api.Sandbox) *Sandbox {
	spec.ID, spec.Token, spec.FilesOnly = opened.ID(), rand.Text(), false
	spec.Started = time.Now().Truncate(time.Microsecond) // as exact as Python's times, which come back in queries
	spec.End = time.Now().Add(spec.Timeout)
	f.options.Notify(event, spec.ID)
	return f.add(spec, opened)
}

// add takes nil for a paused one.
func (f *Fleet) add(spec Spec, opened api.Sandbox) *Sandbox {
	box := newSandbox(f)
	f.mu.Lock()
	defer f.mu.Unlock()
	box.become(spec, opened)
	if f.sandboxes[spec.ID] = box; spec.Request != "" {
		f.requests[spec.Request] = box
	}
	return box
}

func (f *Fleet) forget(spec Spec) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.sandboxes, spec.ID)
	delete(f.requests, spec.Request)
}

// Stop pauses the sandboxes that would pause at their timeout. The others end with the store.
func (f *Fleet) Stop(ctx context.Context) {
	var all errgroup.Group
	all.SetLimit(4)
	for _, box := range f.All() {
		all.Go(func() (err error) {
			defer fault.Recover(&err)
			if spec := box.Spec(); spec.AutoPause && spec.Paused == "" {
				log.Failure(log.WithSandbox(ctx, spec.ID), "pause a sandbox", box.Pause(ctx, spec.PauseFilesOnly))
			}
			return nil
		})
	}
	_ = all.Wait() // a panic has been logged
}
