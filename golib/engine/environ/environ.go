// Package environ builds the environment of a sandbox, which takes nothing from the host's.
package environ

import (
	"path"
	"slices"
	"strings"

	"deltabox/golib/fault"
)

var systemPath = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}

// Default is the environment of a sandbox whose Python, if it has one, is at that path.
func Default(python string) []string {
	directories := systemPath
	if python != "" {
		first := path.Dir(python)
		rest := slices.DeleteFunc(slices.Clone(systemPath), func(directory string) bool { return directory == first })
		directories = append([]string{first}, rest...)
	}
	return []string{"PATH=" + strings.Join(directories, ":"), "HOME=/root", "LANG=C.UTF-8"}
}

// Merge lays entries of the form NAME=value over base.
func Merge(base, entries []string) ([]string, error) {
	for _, entry := range entries {
		name, _, found := strings.Cut(entry, "=")
		if !found || name == "" || strings.ContainsRune(entry, 0) {
			// The message may be logged, and what follows the name may be a secret.
			return nil, fault.New(fault.InvalidArgument, "the environment entry %.40q is not of the form NAME=value", name)
		}
	}
	merged, seen := slices.Concat(base, entries), map[string]bool{}
	slices.Reverse(merged) // the last of a name wins
	merged = slices.DeleteFunc(merged, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		hidden := seen[name]
		seen[name] = true
		return hidden
	})
	slices.Reverse(merged)
	return merged, nil
}

// SearchPath lists the absolute directories of the environment's PATH, and then the system's.
func SearchPath(env []string) []string {
	var directories []string
	for _, entry := range env {
		if value, found := strings.CutPrefix(entry, "PATH="); found {
			directories = slices.DeleteFunc(strings.Split(value, ":"), func(directory string) bool { return !path.IsAbs(directory) })
		}
	}
	return append(directories, systemPath...)
}
