package store

import (
	"cmp"
	"slices"

	"deltabox/golib/api"
	"deltabox/golib/files/hostpython"
)

// withHostPython puts what a sandbox must see of that Python under the other options.
func withHostPython(options api.SandboxOptions) api.SandboxOptions {
	if options.HostPython != nil {
		shown := hostpython.Show(hostpython.Python(*options.HostPython))
		options.Python, options.InstallPrefix = cmp.Or(options.Python, shown.Executable), cmp.Or(options.InstallPrefix, shown.InstallPrefix)
		options.HostPaths, options.Env = slices.Concat(shown.Paths, options.HostPaths), slices.Concat(shown.Env, options.Env)
		options.HostPython = nil
	}
	return options
}
