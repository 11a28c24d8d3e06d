package treecopy

import (
	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

// KeepsItsGit says whether a copy leaves the target's .git alone, because one is a file and the other a directory.
// A worktree on the host has the file, and its copy in a sandbox has a private repository.
func KeepsItsGit(target int, name string, sourceMode uint32) bool {
	if name != ".git" {
		return false
	}
	there, err := fsops.Stat(target, name)
	kind := sourceMode & unix.S_IFMT
	return err == nil && (kind == unix.S_IFDIR && fsops.IsRegular(&there) || kind == unix.S_IFREG && fsops.IsDir(&there))
}
