// Package build carries out a Dockerfile's steps, and keeps each as a layer of the store. It runs in the store's user
// namespace, and leaves to its Host what needs the user's own credentials, the network or a sandbox.
package build

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"deltabox/golib/build/dockerfile"
	"deltabox/golib/fault"
	"deltabox/golib/oci"
	"deltabox/golib/oci/catalog"
	"deltabox/golib/oci/unpack"
	"deltabox/golib/sys/fsops"
)

// Request is what a build's files depend on.
type Request struct {
	Context    string // absolute
	Dockerfile string
	Args       map[string]string
	Target     string
	NoCache    bool
}

// Host does its work as the user.
type Host interface {
	// Find gives the id of an image that is then in the store.
	Find(name string, inFrom bool) (string, error)
	// Download gives a file with no name, at its start, whose modification time is the server's.
	Download(url string) (*os.File, error)
	// Run gives the upper directory and the root of a sandbox in which a command has succeeded, and nothing runs
	// any more. They last until EndRun.
	Run(command Command) (upper, root *os.File, err error)
	EndRun()
	Report(Report)
}

// Command runs with the environment, the directory and the user of its image.
type Command struct {
	Text    string // as it was written
	Image   string
	Args    []string
	Dir     string
	Offline bool
}

// Report is a line for the user, or none, and how many of the steps are done.
type Report struct {
	Line        string
	Done, Total int64
}

// builder is one build.
type builder struct {
	Request
	ctx     context.Context
	host    Host
	catalog *catalog.Catalog
	layers  *catalog.Build
	context *tree
	images  map[string]*oci.Image
	results map[*dockerfile.Stage]result
	filled  []string // the caches that it has changed

	done, total int64
}

// result is the state after a step.
type result struct {
	stack catalog.Stack
	// history stands for the steps so far, and for their files.
	history string
}

// Build gives the id of the image.
func Build(ctx context.Context, c *catalog.Catalog, request Request, host Host) (id string, err error) {
	b := &builder{Request: request, ctx: ctx, host: host, catalog: c, images: map[string]*oci.Image{}, results: map[*dockerfile.Stage]result{}}
	b.Dockerfile = cmp.Or(b.Dockerfile, "Dockerfile")
	var text []byte
	if b.context, text, err = openContext(ctx, b.Context, b.Dockerfile, c.Store()); err != nil {
		return "", err
	}
	defer fsops.Close(b.context.root)
	if b.layers, err = c.NewBuild(); err != nil {
		return "", err
	}
	defer b.close()
	plan, err := dockerfile.Read(b.Dockerfile, text, dockerfile.Options{Args: b.Args, Target: b.Target, Find: b.find})
	if err == nil {
		err = b.survey(plan)
	}
	if err != nil {
		return "", err
	}
	for _, stage := range plan.Stages {
		if b.results[stage], err = b.stage(stage); err != nil {
			return "", err
		}
	}
	b.say("")
	target := plan.Stages[len(plan.Stages)-1]
	return b.publish(target.Config, b.results[target].stack)
}

func (b *builder) close() {
	for _, image := range b.images {
		image.Close()
	}
	b.layers.Close()
}

func invalid(format string, args ...any) error {
	return fault.New(fault.InvalidArgument, format, args...)
}

func (b *builder) say(format string, args ...any) {
	b.host.Report(Report{Line: fmt.Sprintf(format, args...), Done: b.done, Total: b.total})
}

// find keeps the image from being removed during the build.
func (b *builder) find(name string, inFrom bool) (id string, config dockerfile.Config, err error) {
	if id, err = b.host.Find(name, inFrom); err != nil {
		return "", config, err
	}
	if b.images[id] == nil {
		image, err := b.catalog.Open(id)
		if err != nil {
			return "", config, err
		}
		b.images[id] = image
	}
	image := b.images[id]
	if image.Config == nil && inFrom {
		b.say("Warning: an earlier release pulled %s, and did not record its entry point, command or shell. Pull it again to have those.", name)
	} else if image.Config != nil {
		if err := json.Unmarshal(image.Config, &config); err != nil {
			return "", config, invalid("the configuration of %s is malformed: %v", name, err)
		}
	}
	config.Env, config.WorkingDir, config.User = image.Env, image.WorkingDir, image.User
	return id, config, nil
}

// survey counts the steps, and looks for their sources in the context before any of them takes time.
func (b *builder) survey(plan *dockerfile.Plan) error {
	for _, stage := range plan.Stages {
		b.total += 1 + int64(len(stage.Steps))
		for _, step := range stage.Steps {
			if step.Copy == nil || step.Copy.From != nil {
				continue
			}
			for _, source := range step.Copy.Sources {
				if source.Path == "" {
					continue
				}
				if _, err := b.context.selections(source.Path, step.Copy); err != nil {
					return step.Blame(err)
				}
			}
		}
	}
	if len(plan.UnusedArgs) > 0 {
		b.say("Warning: no ARG declares %s", strings.Join(plan.UnusedArgs, ", "))
	}
	return nil
}

func (b *builder) stage(stage *dockerfile.Stage) (now result, err error) {
	b.announce(stage.Place)
	if now = b.results[stage.Parent]; stage.Image != "" {
		if now.stack, err = b.base(b.images[stage.Image]); err != nil {
			return now, stage.Blame(err)
		}
		now.history = keyOf(now.stack.Top())
	}
	b.done++
	for _, step := range stage.Steps {
		b.announce(step.Place)
		if now, err = b.step(now, step); err != nil {
			return now, step.Blame(err)
		}
		b.done++
	}
	return now, nil
}

func (b *builder) announce(place dockerfile.Place) {
	b.say("Step %d/%d: %s", b.done+1, b.total, place.Text)
}

// keyOf stands for plain data.
func keyOf(parts ...any) string {
	sum := sha256.New()
	_, _ = fmt.Fprintf(sum, "%#v", parts)
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// task is a step whose inputs are at hand.
type task interface {
	// inputs stands for the files that it reads, apart from those that it starts on.
	inputs() (string, error)
	perform(on catalog.Stack) (catalog.Stack, error)
	close()
}

func (b *builder) step(before result, step dockerfile.Step) (result, error) {
	var t task
	switch {
	case step.Run != nil:
		t = &running{reading: reading{builder: b}, Run: step.Run, text: step.Text}
	case step.Copy != nil:
		t = &copying{reading: reading{builder: b}, Copy: step.Copy}
	default:
		t = making{b, step.MakeDir}
	}
	defer t.close()
	inputs, err := t.inputs()
	if err != nil {
		return result{}, err
	}
	key := keyOf(before.history, step.String(), inputs)
	stack, cached, err := b.layers.Step(b.ctx, key, b.NoCache, func() (catalog.Stack, error) {
		on, err := b.withRoom(before.stack)
		if err != nil {
			return nil, err
		}
		return t.perform(on)
	})
	if cached {
		b.say("  cached")
	}
	return result{stack, keyOf(key, stack.Top())}, err
}

// addLayer is the only way in which a build makes one.
func (b *builder) addLayer(on catalog.Stack, fill func(target) error) (catalog.Stack, error) {
	return b.layers.AddLayer(on, func(t *unpack.Tree) error { return fill(b.targetOf(t)) }, b.digestOf)
}

// making is a WORKDIR.
type making struct {
	*builder
	*dockerfile.MakeDir
}

func (making) inputs() (string, error) { return "", nil }
func (making) close()                  {}

func (m making) perform(on catalog.Stack) (catalog.Stack, error) {
	return m.addLayer(on, func(to target) error {
		dir, stat, err := to.files.resolve(m.Path)
		if err != nil || stat != nil && fsops.IsDir(stat) {
			return err
		}
		owner, err := to.files.owner(m.Owner)
		if err == nil {
			_, err = to.makeDirs(dir, 0o755, owner)
		}
		return err
	})
}
