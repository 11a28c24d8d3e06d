package store

import (
	"deltabox/golib/api"
	"deltabox/golib/engine/backend"
	"deltabox/golib/files/git"
	"deltabox/golib/sys/hostenv"
)

// withGitOrigin adds what git on the host knows of the workspace, since no backend can ask that later.
func withGitOrigin(options api.SandboxOptions) api.SandboxOptions {
	workspace, err := backend.HostPath(options.Workspace)
	if options.Workspace == "" || err != nil {
		return options
	}
	origin, err := git.Survey(workspace, hostenv.All(), options.Image == "")
	if err != nil { // the workspace cannot be opened, and the backend says so
		return options
	}
	if options.GitOrigin = origin.Encode(); len(origin.Shown) > 0 {
		options.Env = append([]string{"GIT_CONFIG_SYSTEM=" + git.SystemConfig}, options.Env...)
	}
	return options
}
