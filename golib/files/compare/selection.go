package compare

import (
	"path"
	"path/filepath"

	"deltabox/golib/fault"
)

// selection is where to look. It has true for the paths that were asked for, and false for the directories above them.
type selection map[string]bool

func selectPaths(paths []string) (selection, error) {
	s := selection{".": len(paths) == 0}
	for _, name := range paths {
		if !filepath.IsLocal(name) {
			return nil, fault.New(fault.InvalidArgument, "%.100q is not a path of the workspace", name)
		}
		name = path.Clean(name)
		for s[name] = true; name != "."; {
			name = path.Dir(name)
			if !s[name] {
				s[name] = false
			}
		}
	}
	return s, nil
}

// has says whether a path was asked for, or lies in a directory that was.
func (s selection) has(name string) bool {
	for !s["."] && !s[name] && name != "." {
		name = path.Dir(name)
	}
	return s["."] || s[name]
}

// reaches says whether anything in a directory was asked for.
func (s selection) reaches(dir string) bool {
	_, above := s[dir]
	return above || s.has(dir)
}
