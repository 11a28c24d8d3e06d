package spare

import (
	"context"

	"deltabox/golib/driver"
	"deltabox/golib/engine/session"
	"deltabox/golib/fault/failpoint"
)

// Clone is a stopped generation on its own view. Call Wake or Discard.
type Clone struct {
	view  driver.View
	spare driver.Restored
}

// maxBuilds bounds the attempts at a clone that is young enough. A late clone is better than none.
const maxBuilds = 3

// Build clones a checkpoint's contents for a caller that will wake the clone at once.
func Build(ctx context.Context, files driver.Files, contents session.Contents) (*Clone, error) {
	for builds := 1; ; builds++ {
		clone, err := build(ctx, files, contents, driver.RestoreOptions{})
		if err != nil || clone.spare.Life() > 0 || builds == maxBuilds {
			return clone, err
		}
		if clone.Discard(); ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
}

func build(ctx context.Context, files driver.Files, contents session.Contents, options driver.RestoreOptions) (*Clone, error) {
	if err := failpoint.Check("engine-clone"); err != nil {
		return nil, err
	}
	view := files.Mount(contents.Snapshot)
	spare, err := contents.Image.Restore(ctx, view, options)
	if err != nil {
		view.Close()
		return nil, err
	}
	return &Clone{view: view, spare: spare}, nil
}

// Wake lets the clone run. After an error nothing is left of it.
func (c *Clone) Wake(limits driver.Limits) (session.Instance, error) {
	if err := failpoint.Check("engine-wake"); err != nil {
		c.Discard()
		return session.Instance{}, err
	}
	generation, channels, err := c.spare.Wake(limits)
	if err != nil {
		c.view.Close()
		return session.Instance{}, err
	}
	return session.Instance{View: c.view, Generation: generation, Channels: channels, Limits: limits}, nil
}

// Discard drops the clone.
func (c *Clone) Discard() {
	c.spare.Discard()
	c.view.Close()
}
