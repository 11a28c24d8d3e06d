// Package installed lists the files that belong to a Python and its packages, and leaves out whatever else their
// directories hold.
package installed

import (
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
)

// SystemDirs appear in every sandbox, if the host has them.
var SystemDirs = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"}

// Selection is the part of a Python that lies under one directory. Its paths are absolute, and lead through no link.
type Selection struct {
	Root string `stored:"Root"`
	// Paths are prefixes, directories of packages, standard libraries, single files and links.
	Paths []string `stored:"Paths"`
	// Partial says that it is to lie over the host's Root, which shows wherever it has nothing.
	Partial bool `stored:"Partial"`
	// Dirs are there whether the host has them or not.
	Dirs []string `stored:"Dirs"`
	// Rewritten has other contents for files, which need not exist, and other targets for links.
	Rewritten map[string]string `stored:"Rewritten"`
}

// Within reports whether name is dir or lies under it.
func Within(name, dir string) bool {
	rest, found := strings.CutPrefix(name, dir)
	return found && (rest == "" || rest[0] == '/' || dir == "/")
}

// WithinAny is Within for several directories.
func WithinAny(name string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return Within(name, dir) })
}

// IsSystemPrefix reports a prefix that Python shares with the rest of the system.
func IsSystemPrefix(dir string) bool { return dir == "/" || dir == "/usr" || dir == "/usr/local" }

// IsEnvironment reports a virtual environment, or one of conda's.
func IsEnvironment(dir string) bool { return has(dir, "pyvenv.cfg") || has(dir, "conda-meta") }

// IsPrefix reports a directory that a Python has been installed into.
func IsPrefix(dir string) bool {
	return IsEnvironment(dir) || !IsSite(dir) && len(glob(dir, "lib*/py[tp]*[0-9]*/os.py")) > 0
}

// PartsOf gives Python's own in a prefix that cannot be shown whole, such as a home directory.
func PartsOf(prefix string) []string {
	parts := []string{path.Join(prefix, "bin"), path.Join(prefix, "pyvenv.cfg")}
	if has(prefix, "pyvenv.cfg") {
		return append(parts, glob(prefix, "lib*/py*/*-packages")...)
	}
	return slices.Concat(parts, glob(prefix, "lib*/py[tp]*[0-9]*"), glob(prefix, "lib*/*.so*"))
}

// IsSite reports the name of a directory that installers put packages in.
func IsSite(dir string) bool {
	return strings.HasSuffix(dir, "/site-packages") || strings.HasSuffix(dir, "/dist-packages")
}

// IsStandardLibrary reports the name of a directory such as lib/python3.11.
var IsStandardLibrary = regexp.MustCompile(`/lib[^/]*/(python|pypy)\d\.\d+t?$`).MatchString

// HasPackages reports a directory that something has been installed into.
func HasPackages(dir string) bool { return IsSite(dir) || len(glob(dir, "*.dist-info")) > 0 }

// IsSource reports a directory to import from that is a project's own, such as its top or its src.
func IsSource(dir string) bool {
	isProject := func(dir string) bool {
		return has(dir, "pyproject.toml") || has(dir, "setup.py") || has(dir, "setup.cfg")
	}
	return !IsSite(dir) && (isProject(dir) || has(dir, ".git") || isProject(path.Dir(dir)) && !HasPackages(dir))
}

var storePath = regexp.MustCompile(`^(.*/store)/[0-9a-z]{32}-[^/]+`)

// NixStore gives the store of Nix or Guix that a path lies in, or "".
func NixStore(name string) string {
	if found := storePath.FindStringSubmatch(name); found != nil {
		return found[1]
	}
	return ""
}

func has(dir, name string) bool {
	_, err := os.Lstat(path.Join(dir, name))
	return err == nil
}

// glob gives absolute paths. Unlike filepath.Glob, it takes no character of dir for a pattern.
func glob(dir, pattern string) (found []string) {
	first, rest, deeper := strings.Cut(pattern, "/")
	for _, name := range names(dir) {
		if matched, _ := path.Match(first, name); matched && deeper {
			found = append(found, glob(path.Join(dir, name), rest)...)
		} else if matched {
			found = append(found, path.Join(dir, name))
		}
	}
	return found
}

func names(dir string) []string {
	entries, _ := os.ReadDir(dir)
	all := make([]string, len(entries))
	for i, entry := range entries {
		all[i] = entry.Name()
	}
	return all
}
