package steps

import (
	"context"
	"fmt"
	"path"
	"slices"

	"deltabox/golib/api"
)

// reachScript lets others pass through directories, such as a /root that has pyenv in it. Some may be missing inside.
const reachScript = `find -H "$@" -maxdepth 0 -type d ! -perm -o+x -exec chmod o+x {} + 2>/dev/null; true`

// installScript gives the user the directories in which pip makes entries. A venv has no user's site to fall back on.
const installScript = `[ -e "$2/pyvenv.cfg" ] || exit 0
for dir in "$2" "$2/bin" "$2"/lib/python*/site-packages; do [ ! -d "$dir" ] || chown "$1:" "$dir" || exit; done`

// ShareHostPython lets the default user run the sandbox's copy of the host's Python, and install into it.
func ShareHostPython(ctx context.Context, box api.Sandbox, python api.Python) error {
	dirs := []string{"/"}
	for _, dir := range slices.Concat(python.Prefixes, python.ImportPath) {
		for ; path.IsAbs(dir) && !slices.Contains(dirs, dir); dir = path.Dir(dir) {
			dirs = append(dirs, dir)
		}
	}
	err := asRoot(ctx, box, reachScript, dirs...)
	// A change gives the venv a layer, and every fork one more mount to make. An emulated user can write anywhere.
	if err == nil && !userCanWrite(ctx, box, python.InstallPrefix) {
		err = asRoot(ctx, box, installScript, DefaultUser, python.InstallPrefix)
	}
	if err != nil {
		return fmt.Errorf("give the host's Python to the user %q: %w", DefaultUser, err)
	}
	return nil
}

func userCanWrite(ctx context.Context, box api.Sandbox, dir string) bool {
	options := ownOptions(`[ -w "$1" ]`, dir)
	options.User, options.Timeout = DefaultUser, patience
	_, err := output(ctx, box, "", options)
	return err == nil
}
