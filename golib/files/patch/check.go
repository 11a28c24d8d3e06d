// Package patch gets a diff out of a sandbox: as a patch in git's format, or into a directory of the host.
package patch

import (
	"strings"

	"deltabox/golib/api"
	"deltabox/golib/fault"
)

// Check refuses changes that no diff could hold, such as those that lead out of the workspace or into .git.
func Check(changes []api.Change) error {
	seen := make(map[string]bool, len(changes))
	for _, change := range changes {
		if !isPath(change.Path) {
			return fault.New(fault.InvalidArgument, "%.100q is not a path of the workspace", change.Path)
		}
		if seen[change.Path] || change.Old.Mode|change.New.Mode == 0 || !isBlob(change.Old) || !isBlob(change.New) {
			return fault.New(fault.InvalidArgument, "the change to %.100q is none", change.Path)
		}
		seen[change.Path] = true
	}
	return nil
}

func isPath(path string) bool {
	for name := range strings.SplitSeq(path, "/") {
		if name == "" || name == "." || name == ".." || strings.Contains(name, "\x00") || strings.EqualFold(name, ".git") {
			return false
		}
	}
	return true
}

func isBlob(blob api.Blob) bool {
	return isRegular(blob) || blob.Mode == api.LinkMode || blob.Mode == 0 && len(blob.Data) == 0
}

func isRegular(blob api.Blob) bool {
	return blob.Mode == api.FileMode || blob.Mode == api.ProgramMode
}
