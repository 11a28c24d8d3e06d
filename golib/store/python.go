package store

import (
	"cmp"
	"slices"
	"strings"

	"deltabox/golib/api"
	"deltabox/golib/files/hostpython"
)

// withHostPython turns that Python into plain paths for a microVM, whose base is a frozen copy already.
func withHostPython(options api.SandboxOptions) api.SandboxOptions {
	if options.HostPython != nil && options.MicrovmBase != "" {
		shown := hostpython.Show(*options.HostPython, options.Workspace, options.Workdir)
		options.Python, options.InstallPrefix = cmp.Or(options.Python, shown.Executable), cmp.Or(options.InstallPrefix, shown.InstallPrefix)
		if len(shown.Added) > 0 { // a base serves many workspaces, so it has no rewritten file
			shown.Env = append(shown.Env, "PYTHONPATH="+strings.Join(shown.Added, ":"))
		}
		options.HostPaths, options.Env = slices.Concat(shown.Live, shown.Frozen, options.HostPaths), slices.Concat(shown.Env, options.Env)
		options.HostPython = nil
	}
	return options
}

// pathsOf gives what a microVM's base must have of a Python, which may be nil.
func pathsOf(python *api.Python) []string {
	if python == nil {
		return nil
	}
	return hostpython.Show(*python, "", "").Frozen
}
