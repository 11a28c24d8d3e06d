// Package gitdirs makes git work in the copy of a workspace that is, or holds, a worktree or a submodule.
//
// There .git is a file that names a directory of the host. The copy gets a private repository in its place.
package gitdirs

import (
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/git"
	"deltabox/golib/files/layout"
	"deltabox/golib/files/treecopy"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
)

// Part is something to add to the copy of the workspace: a file or a tree of the host, or else Data. With neither, it
// is an empty directory.
type Part struct {
	Path   string // relative to the workspace
	Source string
	Data   []byte
}

// Finder follows a copy of a workspace, and gathers what takes the place of its .git files.
type Finder struct {
	Workspace string // on the host

	mu    sync.Mutex
	parts []Part
	err   error
}

// Skipping adds to a test of what the copy leaves out. What it gives may be called concurrently.
func (f *Finder) Skipping(skip func(int, string, *unix.Stat_t) bool) func(int, string, *unix.Stat_t) bool {
	return func(dir int, name string, stat *unix.Stat_t) bool {
		return skip(dir, name, stat) || f.replaces(dir, name, stat)
	}
}

func (f *Finder) replaces(dir int, name string, stat *unix.Stat_t) bool {
	if name != ".git" || !fsops.IsRegular(stat) {
		return false
	}
	parts, err := f.replacement(dir)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.parts, f.err = append(f.parts, parts...), errors.Join(f.err, err)
	return len(parts) > 0
}

func (f *Finder) replacement(dir int) ([]Part, error) {
	workspace, errWorkspace := filepath.EvalSymlinks(f.Workspace)
	host, errHost := git.OpenHost()
	defer fsops.Close(int(host))
	if err := errors.Join(errWorkspace, errHost); err != nil {
		return nil, err
	}
	top, _ := os.Readlink(fsops.ProcPath(dir)) // git cannot work where this is too long either
	repo := host.Open(top)
	if repo == nil || !layout.Within(top, workspace) {
		return nil, nil
	}
	own, err := filepath.EvalSymlinks(repo.Dir)
	if err != nil {
		return nil, err
	}
	place := path.Join(".", top[len(workspace):], ".git")
	switch {
	case layout.Within(own, workspace): // the copy has it, at another absolute path
		if link, _ := filepath.Rel(top, own); link != repo.Link {
			return []Part{{Path: place, Data: []byte("gitdir: " + link + "\n")}}, nil
		}
	case repo.PointsBack():
		return privateCopy(repo, place)
	}
	return nil, nil
}

// Parts gives what the finished copy lacks.
func (f *Finder) Parts() ([]Part, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.parts, f.err
}

// Copy is treecopy.Copy for a workspace.
func Copy(ctx context.Context, source treecopy.Source, dir int, name string, options treecopy.Options) error {
	finder := &Finder{Workspace: source.Path}
	options.Skip = finder.Skipping(options.Skip)
	if err := treecopy.Copy(ctx, source, dir, name, options); err != nil {
		return err
	}
	return fsops.InDir(dir, name, func(copied int) error { return finder.addTo(ctx, copied, options.Owner) })
}

func (f *Finder) addTo(ctx context.Context, workspace int, owner ids.Owner) error {
	parts, err := f.Parts()
	for i := 0; i < len(parts) && err == nil; i++ {
		above, rest, _ := strings.Cut("/"+parts[i].Path+"/", "/.git/")
		var top int
		if top, err = fsops.OpenBeneath(workspace, "."+above, unix.O_RDONLY|unix.O_DIRECTORY); err == nil {
			err = fsops.KeepingTimes(top, func() error { return parts[i].add(ctx, top, path.Join(".git", rest), owner) })
			fsops.Close(top)
		}
	}
	return err
}

// add makes the part at a path from dir, and the directories above it.
func (p Part) add(ctx context.Context, dir int, at string, owner ids.Owner) error {
	name, rest, deeper := strings.Cut(at, "/")
	switch {
	case deeper || p.Source == "" && p.Data == nil:
		if err := unix.Mkdirat(dir, name, 0o755); err != nil && !errors.Is(err, unix.EEXIST) {
			return fsops.PathError("mkdir", p.Path, err)
		}
		if owner.Offer(dir, name); !deeper {
			return nil
		}
		return fsops.InDir(dir, name, func(child int) error { return p.add(ctx, child, rest, owner) })
	case p.Source == "":
		defer owner.Offer(dir, name)
		return layout.WriteFile(dir, name, p.Data)
	}
	source, err := fsops.OpenRead(unix.AT_FDCWD, p.Source, 0)
	if errors.Is(err, unix.ENOENT) { // git on the host goes on working
		return nil
	} else if err != nil {
		return err
	}
	defer fsops.Close(source)
	return treecopy.Copy(ctx, treecopy.Source{FD: source, Path: p.Source}, dir, name, treecopy.Options{Owner: owner})
}
