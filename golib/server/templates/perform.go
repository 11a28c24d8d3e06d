package templates

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"strconv"

	"deltabox/golib/api"
	"deltabox/golib/server/templates/steps"
)

const maxCachedSteps = 1024

// builder is a build's sandbox, and how far that has come.
type builder struct {
	*Catalog
	steps.Runner
	*build
	recipe recipe
	start  *steps.Start
	done   int // steps
	// last is the checkpoint after those, or empty if there is none.
	last string
}

// perform runs a recipe in a sandbox, and adds a checkpoint of that.
func (c *Catalog) perform(ctx context.Context, one *build, r recipe) error {
	b := &builder{Catalog: c, build: one, recipe: r, Runner: steps.Runner{Output: &one.journal, Archive: c.archives.Read}}
	if err := b.open(ctx); err != nil {
		return err
	}
	defer b.Box.Close()
	for _, step := range r.Steps[b.done:] {
		b.next(step, "")
		if err := b.Perform(ctx, step); err != nil {
			return err
		}
		b.remember(ctx, step)
	}

	b.journal.begin("finalize", "Finishing the template")
	if err := b.EndProcesses(ctx); err != nil {
		return err
	}
	if r.StartCmd != "" || r.ReadyCmd != "" {
		b.start = &steps.Start{Command: r.StartCmd, Ready: r.ReadyCmd, Defaults: b.Defaults}
	}
	if b.start != nil {
		b.journal.begin("finalize", "Start command: %.200s", cmp.Or(b.start.Command, "none"))
		b.journal.begin("finalize", "Ready command: %.200s", cmp.Or(b.start.Ready, "none"))
		if err := b.Launch(ctx, *b.start); err != nil {
			return err
		}
	}
	v := b.version
	v.Defaults, v.Start = b.Defaults, b.start
	checkpoint, err := finish(ctx, b.Box, v.Defaults, "template "+v.Reference())
	if err == nil {
		_, err = c.add(ctx, checkpoint, v)
	}
	return err
}

// open begins with the files of the base, or else after the last step that is cached.
func (b *builder) open(ctx context.Context) error {
	ctx, opened := context.WithCancel(ctx)
	defer opened()
	b.journal.begin("base", "FROM %.200s", cmp.Or(b.recipe.FromImage, b.recipe.FromTemplate))
	base, checkpoint, err := b.findBase(ctx)
	if err != nil {
		return err
	}
	b.Defaults, b.start, b.last = base.Defaults, base.Start, base.Checkpoint
	flags := api.ForkFiles
	for _, step := range b.recipe.Steps {
		if b.recipe.Force || step.Force {
			break
		}
		found := b.steps.get(ctx, keyOf(b.last, step))
		if found == nil {
			break
		}
		b.next(step, "CACHED ")
		checkpoint, flags, b.State, b.last = found.checkpoint, 0, found.value, found.checkpoint.ID()
	}
	boxes, err := checkpoint.Open("", b.version.Size.Within(b.options.Bounds()), flags).Within(ctx)
	if err == nil {
		b.Box = boxes.Sandboxes[0]
	}
	return err
}

func (b *builder) findBase(ctx context.Context) (Version, api.Checkpoint, error) {
	if b.recipe.FromImage != "" {
		return b.images.pull(ctx, b.recipe.FromImage, b.recipe.Force)
	}
	return b.Find(ctx, b.recipe.FromTemplate)
}

func (b *builder) next(step steps.Step, note string) {
	b.done++
	b.journal.begin(strconv.Itoa(b.done), "%s[%d/%d] %.200s", note, b.done, len(b.recipe.Steps), step)
}

// keyOf has the very checkpoint that a step began in, so a step that is run again outdates all those after it.
func keyOf(checkpoint string, step steps.Step) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", checkpoint, step.Type, step.Args, step.FilesHash)))
}

// remember caches nothing in a microVM, whose checkpoints would keep it running.
func (b *builder) remember(ctx context.Context, step steps.Step) {
	if b.options.MicroVM || b.last == "" {
		return
	}
	taken, err := b.Box.Checkpoint("").Within(ctx)
	if err == nil { // it may refuse a process that the step has left, which does the build no harm
		b.steps.put(keyOf(b.last, step), taken.Checkpoint, b.State)
	}
	b.last = taken.ID
}
