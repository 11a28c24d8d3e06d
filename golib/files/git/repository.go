package git

import (
	"path"
	"strings"

	"deltabox/golib/sys/fsops"
)

// Repository is where one working tree has its files.
type Repository struct {
	root Root
	Top  string // the working tree
	Dir  string // what is its own, such as HEAD and the index
	// Common is what it shares with other worktrees. It is Dir unless this is a linked worktree.
	Common string
	// Link is what its .git says, if that is a file.
	Link string
}

// Open gives the repository whose working tree starts at an absolute path, or nil.
func (r Root) Open(top string) *Repository {
	repo := &Repository{root: r, Top: top, Dir: top + "/.git"}
	if link, is := strings.CutPrefix(r.readLine(repo.Dir), "gitdir: "); is {
		repo.Link, repo.Dir = link, from(top, link)
	}
	if head := r.stat(repo.Dir + "/HEAD"); !fsops.IsRegular(&head) {
		return nil
	}
	repo.Common = repo.Dir
	if common := r.readLine(repo.Dir + "/commondir"); common != "" {
		repo.Common = from(repo.Dir, common)
	}
	return repo
}

// findRepository gives the repository that a directory is in, or nil. The path has no links. Like git, it looks no further than
// the directory's file system, and not into a ceiling.
func (r Root) findRepository(dir string, ceilings map[string]bool) *Repository {
	for device := r.stat(dir).Dev; ; {
		if repo := r.Open(dir); repo != nil || dir == "/" {
			return repo
		}
		if dir = path.Dir(dir); ceilings[dir] || r.stat(dir).Dev != device {
			return nil
		}
	}
}

// PointsBack says whether git's own files name Top as their working tree, as those of a worktree or a submodule do.
// A .git file proves nothing by itself: whoever could write the directory can have it name any repository.
func (repo *Repository) PointsBack() bool {
	same := func(a, b string) bool {
		one, other := repo.root.stat(a), repo.root.stat(b)
		return one.Ino != 0 && one.Dev == other.Dev && one.Ino == other.Ino
	}
	if repo.Common != repo.Dir {
		return same(repo.Dir+"/../..", repo.Common) && same(from(repo.Dir, repo.root.readLine(repo.Dir+"/gitdir")), repo.Top+"/.git")
	}
	top, named := repo.Config(nil).Get("core.worktree")
	return named && same(from(repo.Dir, top), repo.Top)
}

// Config gives its own settings. env, which may be nil, has the home directory for the files that they include.
func (repo *Repository) Config(env Environment) Config {
	reader := &configReader{root: repo.root, env: env, gitDir: repo.Dir}
	reader.read(repo.Common + "/config")
	if own, _ := reader.config.Get("extensions.worktreeconfig"); isTrue(own) {
		reader.read(repo.Dir + "/config.worktree")
	}
	return reader.config
}
