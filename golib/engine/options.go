package engine

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"

	"deltabox/golib/driver"
	"deltabox/golib/engine/environ"
	"deltabox/golib/engine/session"
	"deltabox/golib/fault"
	"deltabox/golib/proxy"
)

// Options describe a new sandbox.
type Options struct {
	Workspace string   // a host directory to import; empty for none
	Env       []string // NAME=value
	Python    string   // absolute; if empty, python3 is looked for when it is first needed
	HostPaths []string
	// InstallPrefix is where that Python's pip installs.
	InstallPrefix string
	// Image is the id of a container image in the store, which takes the place of the host's directories.
	Image string
	// User is NAME or NAME:GROUP, by names or numbers of the image. Empty is the image's own choice.
	User    string
	Network proxy.Options
	Limits  driver.Limits
	Engine  string // "fork", "criu", or "auto", which empty means too
}

// pipFiles let pip install into the sandbox's copy of the host's Python, even if that has no pip or is the system's.
var pipFiles = map[string][]byte{
	"/etc/xdg/pip/pip.conf":  []byte("[global]\nbreak-system-packages = true\nroot-user-action = ignore\n"),
	"/etc/deltabox/bin/pip":  []byte(pipScript),
	"/etc/deltabox/bin/pip3": []byte(pipScript),
}

const pipScript = `#!/bin/sh
python3 -c 'import pip' 2>/dev/null || python3 -m ensurepip >&2 || exit
exec python3 -m pip "$@"
`

// Check refuses options that do not fit together.
func (o Options) Check() error {
	for _, path := range append([]string{o.Python, o.InstallPrefix}, o.HostPaths...) {
		if path != "" && !filepath.IsAbs(path) {
			return fault.New(fault.InvalidArgument, "%q is not an absolute path", path)
		}
	}
	switch {
	case !slices.Contains([]driver.Engine{"", driver.Auto, driver.Fork, driver.CRIU}, driver.Engine(o.Engine)):
		return fault.New(fault.InvalidArgument, `the engine must be "auto", "fork" or "criu", not %q`, o.Engine)
	case min(o.Limits.Memory, o.Limits.PIDs, o.Limits.Disk) < 0:
		return fault.New(fault.InvalidArgument, "a limit cannot be negative")
	case o.Image == "" && o.User != "":
		return fault.New(fault.InvalidArgument, "a user needs an image: other sandboxes run as their root")
	case o.Image != "" && (len(o.HostPaths) > 0 || o.InstallPrefix != ""):
		return fault.New(fault.InvalidArgument, "a sandbox on an image shows no path of the host")
	}
	return nil
}

// plan lays the options over the image's settings, and those over the defaults.
func (o Options) plan(ctx context.Context, files driver.Files) (config session.Config, root driver.Root, err error) {
	if err := o.Check(); err != nil {
		return config, root, err
	}
	root = driver.Root{HostPaths: o.HostPaths, InstallPrefix: o.InstallPrefix, Image: o.Image}
	if o.InstallPrefix != "" {
		root.Extra = pipFiles
	}
	var settings driver.Settings
	if o.Image != "" {
		if settings, err = files.Settings(ctx, o.Image, o.User); err != nil {
			return config, root, err
		}
	}
	if root.Owner = settings.User; o.Workspace == "" {
		root.Dir = settings.Dir
	} else if root.Workspace, err = HostPath(o.Workspace); err != nil {
		return config, root, err
	}
	config = session.Config{
		Python: o.Python, Engine: cmp.Or(driver.Engine(o.Engine), driver.Auto), Image: o.Image, Dir: root.Dir, User: settings.User,
	}
	config.Env, err = environ.Merge(environ.Default(o.Python), slices.Concat(settings.Env, o.Env))
	return config, root, err
}
