package native

import (
	"cmp"
	"context"
	"path"
	"slices"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/engine/backend"
	"deltabox/golib/engine/environ"
	"deltabox/golib/engine/session"
)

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

// configure lays the options over the image's settings, and those over the defaults.
func configure(ctx context.Context, files driver.Files, o api.SandboxOptions) (config session.Config, root driver.Root, err error) {
	if err := backend.CheckOptions(o); err != nil {
		return config, root, err
	}
	var python driver.Python
	if o.HostPython != nil {
		python = files.HostPython(*o.HostPython, o.Workspace, o.Workdir)
	}
	o.Python = cmp.Or(o.Python, python.Executable)
	root = driver.Root{
		HostPaths: slices.Concat(python.Live, o.HostPaths), Frozen: python.Frozen, Rewritten: python.Rewritten,
		InstallPrefix: cmp.Or(o.InstallPrefix, python.InstallPrefix), Image: o.Image,
	}
	if root.InstallPrefix != "" {
		root.Extra = pipFiles
	}
	var settings driver.Settings
	if o.Image != "" {
		if settings, err = files.Settings(ctx, o.Image, o.User); err != nil {
			return config, root, err
		}
	}
	if root.Owner, root.GitOrigin = settings.User, o.GitOrigin; o.Workspace == "" {
		root.Dir = settings.Dir
	} else if root.Workspace, err = backend.HostPath(o.Workspace); err != nil {
		return config, root, err
	}
	if o.Workdir != "" {
		root.Dir = path.Clean(o.Workdir)
	}
	if root.Mounts, err = findMounts(o.Mounts); err != nil {
		return config, root, err
	}
	config = session.Config{
		Python: o.Python, Engine: cmp.Or(driver.Engine(o.Engine), driver.Auto), Image: o.Image, Dir: root.Dir, User: settings.User,
	}
	config.Env, err = environ.Merge(environ.Default(o.Python), slices.Concat(settings.Env, python.Env, o.Env))
	return config, root, err
}
