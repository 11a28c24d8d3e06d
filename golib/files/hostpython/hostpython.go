// Package hostpython finds what a sandbox must see of the host to run the calling Python with its packages.
package hostpython

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"deltabox/golib/sys/hostenv"
)

const pipStandIn = "/etc/deltabox/bin"

var (
	systemPath     = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}
	partsOfAPrefix = []string{"bin", "include", "lib", "lib64", "pyvenv.cfg"}
)

// Python is what an interpreter says about itself.
type Python struct {
	Executable             string // may be empty
	Prefixes, SitePackages []string
	UserBase, UserPackages string // empty if the user site is off
	InstallPrefix          string
}

// Shown is that interpreter as a sandbox has it.
type Shown struct {
	Executable, InstallPrefix string
	Paths                     []string // a microVM's base is named after them, in this order
	Env                       []string // NAME=value
}

var cache sync.Map

// Show looks at the host once for each Python, so that all the program's sandboxes have one base even if its
// working directory changes.
func Show(python Python) Shown {
	key := fmt.Sprintf("%q", python)
	found, known := cache.Load(key)
	if !known {
		found, _ = cache.LoadOrStore(key, look(python))
	}
	shown := found.(Shown)
	shown.Paths, shown.Env = slices.Clone(shown.Paths), slices.Clone(shown.Env)
	return shown
}

func look(python Python) (shown Shown) {
	paths := slices.Clone(python.SitePackages)
	for _, prefix := range python.Prefixes {
		paths = append(paths, shownOf(prefix)...)
	}
	var scripts []string
	if python.Executable != "" {
		shown.Executable = plain(python.Executable)
		paths = append(paths, linksFrom(python.Executable)...)
		scripts = append(scripts, parent(shown.Executable))
	}
	if info, err := os.Stat(python.UserPackages); err == nil && info.IsDir() && python.UserBase != "" {
		shown.Env = append(shown.Env, "PYTHONUSERBASE="+python.UserBase) // HOME is another directory inside
		paths = append(paths, python.UserPackages, join(python.UserBase, "bin"))
		scripts = append(scripts, join(python.UserBase, "bin"))
	}
	if !slices.ContainsFunc(scripts, func(dir string) bool { return exists(join(dir, "pip")) }) {
		scripts = append(scripts, pipStandIn) // or the system's pip would answer, for another Python
	}
	if python.InstallPrefix != "" {
		shown.InstallPrefix = absolute(python.InstallPrefix)
	}
	shown.Env = append(shown.Env, "PATH="+searchPath(scripts))
	shown.Paths = outermost(paths)
	return shown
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
	if cleaned := absolute(path); resolve(cleaned) == resolve(path) {
		return cleaned
	}
	return path
}

// shownOf leaves out the user's own files, which a prefix may hold: ~, ~/.local, or a project after `python -m venv .`.
func shownOf(prefix string) (paths []string) {
	private := []string{hostenv.Home(), join(hostenv.Home(), ".local")}
	if exists("/proc/self/cwd/.") {
		private = append(private, "/proc/self/cwd")
	}
	resolved := resolve(prefix)
	if !slices.ContainsFunc(private, func(path string) bool { return contains(resolved, resolve(path)) }) {
		return []string{prefix}
	}
	for _, part := range partsOfAPrefix {
		paths = append(paths, join(prefix, part))
	}
	return paths
}

// linksFrom gives each name on the way from a virtual environment's python to the real program.
func linksFrom(path string) (names []string) {
	for range mostLinks {
		names = append(names, path)
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			target = join(parent(path), target)
		}
		path = absolute(target)
	}
	return names
}

// outermost gives the paths that exist, under both their given and their real names, less any that another contains.
func outermost(paths []string) (outer []string) {
	var names []string
	for _, path := range paths {
		if exists(path) {
			names = append(names, absolute(path), resolve(path))
		}
	}
	slices.SortFunc(names, func(a, b string) int { return slices.Compare(parts(a), parts(b)) })
	for _, name := range names {
		if len(outer) == 0 || !contains(outer[len(outer)-1], name) {
			outer = append(outer, name)
		}
	}
	return outer
}
