package spare

import (
	"context"

	"deltabox/golib/driver"
	"deltabox/golib/engine/session"
	"deltabox/golib/fault/failpoint"
)

// Restored is a stopped generation on its own view, with its session. Call Wake or Discard.
type Restored struct {
	session   *session.Session
	processes driver.Restored
}

// maxBuilds bounds the attempts at a restore that is young enough. A late one is better than none.
const maxBuilds = 3

// Build restores a checkpoint for a caller that will wake it at once. eager is as in driver.RestoreOptions.
func (p *Pool) Build(ctx context.Context, contents session.Contents, eager bool) (*Restored, error) {
	for builds := 1; ; builds++ {
		restored, err := p.restore(ctx, contents, driver.RestoreOptions{Eager: eager})
		if err != nil || restored.processes.Life() > 0 || builds == maxBuilds {
			return restored, err
		}
		if restored.Discard(); ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
}

func (p *Pool) restore(ctx context.Context, contents session.Contents, options driver.RestoreOptions) (*Restored, error) {
	if err := failpoint.Check("engine-restore"); err != nil {
		return nil, err
	}
	view := p.files().Mount(ctx, contents.Files)
	network := contents.State.Network() // most likely that of the sandbox that will wake it
	options.Network = network != nil
	spare, err := contents.Processes.Restore(ctx, view, options)
	if err != nil {
		view.Close()
		return nil, err
	}
	restored := &Restored{session: session.Prepare(p.scheduler, view, spare.Channels(), contents.State), processes: spare}
	if err := restored.session.Connect(ctx, network, spare.Network()); err != nil {
		restored.Discard()
		return nil, err
	}
	return restored, nil
}

// Wake lets it run. After an error nothing is left of it.
func (c *Restored) Wake(box session.Sandbox) (*session.Session, error) {
	if err := failpoint.Check("engine-wake"); err != nil {
		c.Discard()
		return nil, err
	}
	if err := c.session.Connect(context.Background(), box.Network, c.processes.Network()); err != nil {
		c.Discard()
		return nil, err
	}
	generation, err := c.processes.Wake(box.Limits)
	if err != nil {
		c.session.Discard()
		return nil, err
	}
	c.session.Begin(box, generation)
	return c.session, nil
}

// Discard drops it.
func (c *Restored) Discard() {
	c.processes.Discard()
	c.session.Discard()
}
