// Package hostpython finds what a sandbox must see of the host to run the calling Python with its packages.
package hostpython

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/files/installed"
	"deltabox/golib/files/secrets"
)

const pipStandIn = "/etc/deltabox/bin"

var systemPath = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}

// Show looks at the host as it is now. workspace, which may be empty, is the directory that the sandbox has a copy of,
// and dir is where it has that. An empty one is driver.Workspace.
func Show(python api.Python, workspace, dir string) (shown driver.Python) {
	paths := slices.Concat(python.Prefixes, python.SitePackages)
	paths = slices.DeleteFunc(paths, func(dir string) bool { return installed.IsSystemPrefix(resolve(dir)) })
	var scripts []string
	if python.Executable != "" {
		shown.Executable = plain(python.Executable)
		paths = append(paths, shown.Executable)
		scripts = append(scripts, parent(shown.Executable))
	}
	sites := slices.Clone(python.SitePackages)
	if info, err := os.Stat(python.UserPackages); err == nil && info.IsDir() && python.UserBase != "" {
		shown.Env = append(shown.Env, "PYTHONUSERBASE="+python.UserBase) // HOME is another directory inside
		paths, sites = append(paths, python.UserPackages, join(python.UserBase, "bin")), append(sites, python.UserPackages)
		scripts = append(scripts, join(python.UserBase, "bin"))
	}
	if python.InstallPrefix != "" {
		shown.InstallPrefix = absolute(python.InstallPrefix)
		paths = append(paths, shown.InstallPrefix)
	}
	found := findImports(python, sites, workspace, filepath.Clean(cmp.Or(dir, driver.Workspace)))
	shown.Rewritten, paths = found.rewritten, slices.Concat(paths, found.paths, withoutSecrets(found.rewritten))
	if shown.Added = slices.Concat(found.before, found.editable, found.after); len(found.before) > 0 {
		shown.Env = append(shown.Env, "PYTHONPATH="+strings.Join(found.before, ":"))
	}
	if !slices.ContainsFunc(scripts, func(dir string) bool { return exists(join(dir, "pip")) }) {
		scripts = append(scripts, pipStandIn) // or the system's pip would answer, for another Python
	}
	shown.Env = append(shown.Env, "PATH="+searchPath(append(scripts, found.scripts...)))
	for _, path := range paths {
		if exists(path) {
			shown.Frozen = append(shown.Frozen, plain(path))
		}
		// Nix's programs find their libraries all over its store, which is to them what /usr is to others.
		if store := installed.NixStore(resolve(path)); store != "" && !slices.Contains(shown.Live, store) {
			shown.Live = append(shown.Live, store)
		}
	}
	slices.Sort(shown.Frozen)
	shown.Frozen = slices.Compact(shown.Frozen)
	return shown
}

// withoutSecrets rewrites the system's settings that have credentials, and gives their paths.
func withoutSecrets(rewritten map[string]string) (paths []string) {
	for _, name := range secrets.SystemSettings {
		text, _ := os.ReadFile(name)
		if clean := string(secrets.FromSettings(text)); clean != string(text) && !installed.Within(resolve(name), "/etc") {
			rewritten[resolve(name)], paths = clean, append(paths, name)
		}
	}
	return paths
}

func searchPath(scripts []string) string {
	var dirs []string
	for _, dir := range slices.Concat(scripts, systemPath) {
		if !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return strings.Join(dirs, ":")
}

// plain drops the ".." that Python was started through, since the directory before that is not shown.
func plain(path string) string {
	if cleaned := absolute(path); cleaned == path || resolve(cleaned) == resolve(path) {
		return cleaned
	}
	return fromRoot(path)
}

// sharedLibraries gives the libpython that goes with a standard library.
func sharedLibraries(library string) (paths []string) {
	for _, dir := range []string{filepath.Dir(library), filepath.Join(filepath.Dir(library), "x86_64-linux-gnu")} {
		if name := filepath.Join(dir, "lib"+filepath.Base(library)+".so.1.0"); exists(name) {
			paths = append(paths, name)
		}
	}
	return paths
}
