package templates

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/singleflight"

	"deltabox/golib/api"
	"deltabox/golib/fault"
	"deltabox/golib/server/code"
	"deltabox/golib/server/operator"
	"deltabox/golib/server/running"
	"deltabox/golib/server/templates/steps"
	"deltabox/golib/server/web"
)

// The templates that the SDKs ask for unless they are told another.
const baseName, interpreterName = "base", "code-interpreter-v1"

// The images of those, as the SDKs name them.
var baseImage = regexp.MustCompile(`^(?:docker\.io/)?e2bdev/(base|code-interpreter)(?::latest)?$`)

// maxWarmImages bounds those that clients have named. In microVMs, each keeps a machine.
const maxWarmImages, maxWarmMachines = 64, 4

// images turns images into templates, which last no longer than the server. It is safe for concurrent use.
type images struct {
	life    context.Context
	store   api.Store
	finder  *operator.Finder
	options Options
	opened  time.Time
	// named has the operator's templates. Each is an image's id, or empty for the host's programs.
	named map[string]string

	ofNames, referenced *cache[struct{}] // by those ids
	making              singleflight.Group
}

// openImages makes each of the operator's templates, so that a bad one stops the server.
func openImages(life context.Context, store api.Store, options Options) (*images, error) {
	sources := map[string]string{baseName: options.Image}
	for given, image := range options.Templates {
		r, err := parseReference(given)
		if err != nil || r != (reference{name: r.name}) {
			return nil, fmt.Errorf("--template: a name has up to 128 letters, digits, dots, dashes and underscores, unlike %q", given)
		}
		sources[r.name] = image
	}
	limit := maxWarmImages
	if options.MicroVM {
		limit = maxWarmMachines
	}
	m := &images{
		life: life, store: store, finder: operator.NewFinder(store), options: options, opened: time.Now(), named: map[string]string{},
		ofNames: newCache[struct{}](len(sources)), referenced: newCache[struct{}](limit),
	}
	for _, name := range slices.Sorted(maps.Keys(sources)) {
		if err := m.name(name, sources[name]); err != nil {
			return nil, fmt.Errorf("the template %s: %w", name, err)
		}
	}
	if _, own := m.named[interpreterName]; !own {
		m.named[interpreterName] = m.named[baseName]
	}
	return m, nil
}

// name takes a source that may be a host path.
func (m *images) name(name, source string) error {
	ctx, cancel := context.WithCancel(m.life)
	defer cancel()
	if m.named[name] = ""; source != "" {
		found, err := m.store.ResolveImage(source).Within(ctx)
		if m.named[name] = found.ID; err != nil {
			return err
		}
	}
	_, _, err := m.get(ctx, m.ofNames, name, m.named[name])
	return err
}

// nameIn gives the name of the operator's template that a client means, or nothing.
func (m *images) nameIn(text string) string {
	r, _ := parseReference(text)
	if _, found := m.named[r.name]; found && cmp.Or(r.tag, defaultTag) == defaultTag || found && r.tag == m.version(r.name, m.named[r.name]).Build {
		return r.name
	}
	return ""
}

// unchangeable gives the error for a change to a template that is not stored.
func (m *images) unchangeable(text string, missing error) error {
	if name := m.nameIn(text); name != "" {
		return web.Fail(http.StatusForbidden, "the template %s is the operator's, and cannot be changed", name)
	}
	return missing
}

// find never pulls, so that a wrong name reaches no registry.
func (m *images) find(ctx context.Context, text string, missing error) (Version, api.Checkpoint, error) {
	if name := m.nameIn(text); name != "" {
		return m.get(ctx, m.ofNames, name, m.named[name])
	}
	id, err := m.finder.Find(ctx, text)
	if err != nil || id == "" {
		return Version{}, nil, cmp.Or(err, missing)
	}
	return m.get(ctx, m.referenced, text, id)
}

// pull gives the image that a build starts from.
func (m *images) pull(ctx context.Context, text string, renew bool) (Version, api.Checkpoint, error) {
	if found := baseImage.FindStringSubmatch(text); found != nil {
		name := map[string]string{"base": baseName, "code-interpreter": interpreterName}[found[1]]
		return m.get(ctx, m.ofNames, name, m.named[name])
	}
	id, err := m.options.PullImage(ctx, m.store, text, renew)
	if err != nil {
		return Version{}, nil, err
	}
	return m.get(ctx, m.referenced, text, id)
}

func (m *images) version(name, id string) Version {
	return Version{
		TemplateID: name, Name: name, Build: uuid.NewSHA1(uuid.Nil, []byte(id)).String(), Tags: map[string]time.Time{defaultTag: m.opened},
		Created: m.opened, Finished: m.opened, Defaults: running.Defaults{User: steps.DefaultUser}, BuiltIn: true,
	}
}

// get gives a checkpoint that is usable until ctx ends.
func (m *images) get(ctx context.Context, in *cache[struct{}], name, id string) (Version, api.Checkpoint, error) {
	v := m.version(name, id)
	for {
		if found := in.get(ctx, id); found != nil {
			v.Checkpoint = found.checkpoint.ID()
			return v, found.checkpoint, nil
		}
		select {
		case <-ctx.Done():
			return v, nil, ctx.Err()
		case made := <-m.making.DoChan(id, func() (any, error) { return nil, m.makeOnce(in, id) }):
			if made.Err != nil {
				return v, nil, made.Err
			}
		}
	}
}

// makeOnce goes on when its first caller has gone, since others may be waiting.
func (m *images) makeOnce(in *cache[struct{}], id string) (err error) {
	defer fault.Recover(&err)
	ctx, cancel := context.WithCancel(m.life)
	defer cancel()
	if in.get(ctx, id) != nil {
		return nil
	}
	options, err := m.options.Options(ctx, m.store, id)
	if err != nil {
		return err
	}
	if options.Workdir = steps.Home; id != "" {
		options.User = "root" // E2B takes an image's variables, but neither its user nor its directory
	}
	opened, err := m.store.OpenSandbox(options).Within(ctx)
	if err != nil {
		return err
	}
	defer opened.Discard()
	if err := steps.Adapt(ctx, opened.Sandboxes[0]); err != nil {
		return err
	}
	if id == "" && m.options.Python != nil {
		if err := steps.ShareHostPython(ctx, opened.Sandboxes[0], *m.options.Python); err != nil {
			return err
		}
	}
	checkpoint, err := finish(ctx, opened.Sandboxes[0], running.Defaults{User: steps.DefaultUser}, "")
	if err == nil {
		in.put(id, checkpoint, struct{}{})
	}
	return err
}

// finish takes the checkpoint that a template's sandboxes start from.
func finish(ctx context.Context, box api.Sandbox, defaults running.Defaults, name string) (api.Checkpoint, error) {
	state := running.New(box, defaults)
	defer state.End(nil)
	if err := code.Prepare(ctx, state); err != nil {
		return nil, err
	}
	taken, err := box.Checkpoint(name).Within(ctx)
	return taken.Checkpoint, err
}
