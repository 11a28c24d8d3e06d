package native

import (
	"context"

	"deltabox/golib/driver"
	"deltabox/golib/engine/environ"
	"deltabox/golib/engine/session"
	"deltabox/golib/proxy"
)

// OpenStep gives the session for one command of a build, which the caller must end and destroy. Unlike a sandbox's, it
// adds nothing to the image's environment but HOME, and makes no directory but dir, the image's working directory.
func (n *Backend) OpenStep(ctx context.Context, image, dir string, network *proxy.Proxy) (*session.Session, error) {
	d := n.drivers()
	settings, err := d.Files.Settings(ctx, image, "")
	if err != nil {
		return nil, err
	}
	if settings.Dir == driver.Workspace && dir != driver.Workspace {
		settings.Dir = "/"
	}
	config := session.Config{Engine: driver.Fork, Image: image, Dir: settings.Dir, User: settings.User}
	if config.Env, err = environ.Merge(nil, settings.Env); err != nil {
		return nil, err
	}
	files, err := d.Files.Create(ctx, driver.Root{Image: image, Dir: settings.Dir, Owner: settings.User})
	if err != nil {
		return nil, err
	}
	defer files.Release()
	const id = "build"
	step, err := n.boot(ctx, session.Sandbox{ID: id, Network: network}, files, config)
	if err == nil {
		step.AfterEnd(n.roster.Add(id, step.Footprint))
	}
	return step, err
}
