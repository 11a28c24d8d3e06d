package gitdirs

import (
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"deltabox/golib/files/git"
)

// shared is what a worktree needs of the common directory, besides the objects. It leaves out the hooks, the other
// worktrees, and the stash, logs and unfinished merges of the main one.
var shared = []string{"packed-refs", "shallow", "info/exclude", "info/attributes", "info/grafts", "lfs/objects", "reftable"}

// ownRefs are not shared between worktrees, or hold work that was not committed.
var ownRefs = []string{"bisect", "worktree", "rewritten", "stash"}

// notCopied is what stays behind of a working tree's own directory: it is made anew, or tells of the host.
var notCopied = []string{"config", "config.worktree", "commondir", "gitdir", "locked", "hooks", "modules", "worktrees", "objects", "FETCH_HEAD"}

// privateCopy gives the parts of a repository at place that stands alone.
func privateCopy(repo *git.Repository, place string) ([]Part, error) {
	config := repo.Config(nil)
	p, common := &plan{}, place
	if storage, _ := config.Get("extensions.refstorage"); storage == "reftable" && repo.Common != repo.Dir {
		common = place + "/common" // the two stacks of tables cannot be joined
		p.parts = append(p.parts, Part{Path: common}, Part{Path: place + "/commondir", Data: []byte("common\n")},
			Part{Path: common + "/HEAD", Data: []byte("ref: refs/heads/.invalid\n")})
	}
	p.parts = append(p.parts, Part{Path: common + "/objects"}, Part{Path: common + "/refs"}, Part{Path: common + "/config", Data: harmless(config).Text()})
	p.addObjects(repo.Common+"/objects", common+"/objects", 0)
	if repo.Common != repo.Dir {
		p.addEntries(repo.Common+"/refs", common+"/refs", func(name string) bool { return !slices.Contains(ownRefs, name) })
		for _, name := range shared {
			p.addEntries(repo.Common+"/"+path.Dir(name), path.Join(common, path.Dir(name)), func(found string) bool { return found == path.Base(name) })
		}
	}
	p.addEntries(repo.Dir, place, func(name string) bool { return !slices.Contains(notCopied, name) && path.Ext(name) != ".lock" })
	return p.parts, p.err
}

type plan struct {
	parts []Part
	err   error
}

// addEntries takes the wanted files and directories of a directory that may be missing.
func (p *plan) addEntries(from, to string, wanted func(name string) bool) {
	entries, err := os.ReadDir(from)
	if !errors.Is(err, fs.ErrNotExist) {
		p.err = errors.Join(p.err, err)
	}
	for _, entry := range entries {
		if (entry.IsDir() || entry.Type().IsRegular()) && wanted(entry.Name()) {
			p.parts = append(p.parts, Part{Path: to + "/" + entry.Name(), Source: from + "/" + entry.Name()})
		}
	}
}

// addObjects also takes those that a store borrows from others, as deep as git follows them.
func (p *plan) addObjects(from, to string, depth int) {
	const deepest = 5
	p.addEntries(from, to, func(name string) bool { return name == "pack" || len(name) == 2 })
	alternates, _ := os.ReadFile(from + "/info/alternates")
	for other := range strings.Lines(string(alternates)) {
		if other = strings.TrimRight(other, "\r\n"); other == "" || other[0] == '#' || depth == deepest {
			continue
		} else if !filepath.IsAbs(other) {
			other = from + "/" + other
		}
		p.addObjects(other, to, depth+1)
	}
}

// keptSettings describe the repository, and hold no credential, command or path of the host. A section with no keys is
// kept whole.
var keptSettings = map[string][]string{
	"core": {
		"repositoryformatversion", "filemode", "symlinks", "ignorecase", "precomposeunicode", "logallrefupdates", "autocrlf", "eol",
		"safecrlf", "sparsecheckout", "sparsecheckoutcone", "splitindex", "whitespace",
	},
	"extensions": {"objectformat", "compatobjectformat", "refstorage", "partialclone"},
	"index":      nil,
	"user":       {"name", "email"},
	"branch":     {"remote", "merge", "rebase"},
	"remote":     {"url", "fetch", "promisor", "partialclonefilter"},
	"submodule":  {"url", "active"},
	"filter":     {"clean", "smudge", "process", "required"}, // only Git LFS's
}

func harmless(config git.Config) (kept git.Config) {
	for _, s := range config {
		keys, known := keptSettings[s.Section]
		if !known || keys != nil && !slices.Contains(keys, s.Key) ||
			s.Section == "filter" && (s.Subsection != "lfs" || s.Key != "required" && !strings.HasPrefix(s.Value, "git-lfs ")) {
			continue
		}
		if strings.Contains(s.Value, "://") {
			address, err := url.Parse(s.Value)
			if err != nil {
				continue
			}
			address.User, address.RawQuery = nil, ""
			s.Value = address.String()
		}
		kept = append(kept, s)
	}
	return kept
}
