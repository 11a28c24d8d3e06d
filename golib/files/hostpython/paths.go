package hostpython

// Paths are spelt as Python spells them. filepath would clean away a ".." that follows a link.

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const mostLinks = 40

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func join(dir, name string) string {
	if dir == "" || strings.HasSuffix(dir, "/") {
		return dir + name
	}
	return dir + "/" + name
}

func parent(path string) string {
	dir, _ := filepath.Split(path)
	return cmp.Or(strings.TrimRight(dir, "/"), dir)
}

// rootOf keeps exactly two leading slashes, as POSIX asks.
func rootOf(path string) string {
	if strings.HasPrefix(path, "//") && !strings.HasPrefix(path, "///") {
		return "//"
	}
	return "/"
}

func fromRoot(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	dir, _ := syscall.Getwd() // os.Getwd would believe $PWD
	return join(cmp.Or(dir, "/proc/self/cwd"), path)
}

// absolute cleans a path without looking at any file.
func absolute(path string) string {
	path = fromRoot(path)
	return rootOf(path) + filepath.Clean(path)[1:]
}

// resolve follows links. Unlike filepath.EvalSymlinks, it takes a path that does not exist.
func resolve(path string) string {
	resolved, rest := "/", strings.Split(fromRoot(path), "/")
	for links := 0; len(rest) > 0; {
		next := filepath.Join(resolved, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(next)
		if err != nil || links == mostLinks {
			resolved = next
			continue
		}
		if links++; filepath.IsAbs(target) {
			resolved = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return resolved
}
