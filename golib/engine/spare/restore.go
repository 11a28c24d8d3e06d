package spare

import (
	"context"

	"deltabox/golib/driver"
	"deltabox/golib/engine/session"
	"deltabox/golib/fault/failpoint"
)

// Restored is a stopped generation on its own view. Call Wake or Discard.
type Restored struct {
	view      driver.View
	processes driver.Restored
}

// maxBuilds bounds the attempts at a restore that is young enough. A late one is better than none.
const maxBuilds = 3

// Build restores a checkpoint for a caller that will wake it at once, with limits.
func Build(ctx context.Context, files driver.Files, contents session.Contents, limits driver.Limits) (*Restored, error) {
	for builds := 1; ; builds++ {
		restored, err := build(ctx, files, contents, driver.RestoreOptions{LimitsMemory: limits.Memory > 0})
		if err != nil || restored.processes.Life() > 0 || builds == maxBuilds {
			return restored, err
		}
		if restored.Discard(); ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
}

func build(ctx context.Context, files driver.Files, contents session.Contents, options driver.RestoreOptions) (*Restored, error) {
	if err := failpoint.Check("engine-restore"); err != nil {
		return nil, err
	}
	view := files.Mount(ctx, contents.Files)
	spare, err := contents.Processes.Restore(ctx, view, options)
	if err != nil {
		view.Close()
		return nil, err
	}
	return &Restored{view: view, processes: spare}, nil
}

// Wake lets it run. After an error nothing is left of it.
func (c *Restored) Wake(limits driver.Limits) (session.Running, error) {
	if err := failpoint.Check("engine-wake"); err != nil {
		c.Discard()
		return session.Running{}, err
	}
	generation, channels, err := c.processes.Wake(limits)
	if err != nil {
		c.view.Close()
		return session.Running{}, err
	}
	return session.Running{View: c.view, Generation: generation, Channels: channels}, nil
}

// Discard drops it.
func (c *Restored) Discard() {
	c.processes.Discard()
	c.view.Close()
}
