// Package compare finds the files that differ between two views of a directory. It looks only where their layers do.
package compare

import (
	"context"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/api"
	"deltabox/golib/files/git"
	"deltabox/golib/files/layer"
	"deltabox/golib/sys/fsops"
)

// Place is one directory of the two views. A side is -1 where there is no such directory.
type Place struct {
	Sides [2]int // old and new
	// Layers has the directory in each layer that only one of the views has.
	Layers []int
	// Whole says that anything in it may differ.
	Whole bool
}

type comparison struct {
	selected selection
	found    found
}

// Under gives the changes to the workspace, which is at an absolute path under the roots of the two views.
// origin may be nil.
func Under(ctx context.Context, root Place, workspace string, origin *git.Origin, scope api.Scope) (api.Diff, error) {
	selected, err := selectPaths(scope.Paths)
	if err != nil {
		return api.Diff{}, err
	}
	top := root
	for name := range strings.SplitSeq(workspace[1:], "/") {
		if top, err = top.child(name); err != nil {
			return api.Diff{}, err
		}
		defer top.close()
	}
	var rules *git.Directory
	if !scope.Raw {
		rules = git.Workspace([2]git.Root{git.Root(root.Sides[0]), git.Root(root.Sides[1])}, workspace, top.Sides, origin)
	}
	c := &comparison{selected: selected}
	err = c.directory(ctx, top, "", rules)
	return c.found.sorted(), err
}

func isAbsent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

func (p Place) child(name string) (child Place, failure error) {
	child = Place{Sides: [2]int{-1, -1}, Whole: p.Whole}
	for i, side := range p.Sides {
		var err error
		if side >= 0 {
			child.Sides[i], err = fsops.OpenDir(side, name)
		}
		if !isAbsent(err) {
			failure = errors.Join(failure, err)
		}
		child.Whole = child.Whole || child.Sides[i] < 0
	}
	for i := 0; i < len(p.Layers) && !child.Whole; i++ {
		fd, err := fsops.OpenDir(p.Layers[i], name)
		if err == nil {
			child.Layers = append(child.Layers, fd)
		}
		// A whiteout, a file or an opaque directory hides all that is below it, without naming any of it.
		child.Whole = err == nil && layer.IsOpaque(fd) || err != nil && !errors.Is(err, unix.ENOENT)
	}
	if failure != nil {
		child.close()
	}
	return child, failure
}

func (p Place) close() {
	fsops.Close(p.Sides[:]...)
	fsops.Close(p.Layers...)
}

func (p Place) names() (all []string, _ error) {
	dirs := p.Layers
	if p.Whole {
		dirs = p.Sides[:]
	}
	for _, dir := range dirs {
		if dir < 0 {
			continue
		}
		names, err := fsops.Names(dir)
		if err != nil && !isAbsent(err) {
			return nil, err
		}
		all = append(all, names...)
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}

// directory compares a place whose path is prefix. With no rules, git has no say.
func (c *comparison) directory(ctx context.Context, p Place, prefix string, rules *git.Directory) error {
	names, err := p.names()
	for i := 0; i < len(names) && err == nil; i++ {
		name, path := names[i], prefix+names[i]
		if strings.EqualFold(name, ".git") || !c.selected.reaches(path) { // no patch may write in .git
			continue
		}
		if c.selected.has(path) && (rules == nil || !rules.Ignores(name, false)) {
			err = c.file(p, name, path, rules)
		}
		if err == nil && (rules == nil || !rules.Ignores(name, true)) {
			err = c.subdirectory(ctx, p, name, path, rules)
		}
	}
	return errors.Join(err, ctx.Err())
}

func (c *comparison) subdirectory(ctx context.Context, p Place, name, path string, rules *git.Directory) error {
	child, err := p.child(name)
	if err != nil {
		return err
	}
	defer child.close()
	if child.Sides == [2]int{-1, -1} {
		return nil
	}
	if rules != nil {
		rules = rules.Enter(name, child.Sides)
	}
	return c.directory(ctx, child, path+"/", rules)
}

// side is a regular file, open, or a link's target, or neither.
type side struct {
	api.Blob
	fd   int
	size int64
}

func openSide(dir int, name string) (s side, err error) {
	s.fd = -1
	if dir < 0 {
		return s, nil
	}
	stat, err := fsops.Stat(dir, name)
	switch {
	case err != nil:
	case fsops.IsSymlink(&stat):
		var target string
		target, err = fsops.Readlink(dir, name)
		s.Blob = api.Blob{Mode: api.LinkMode, Data: []byte(target)}
	case fsops.IsRegular(&stat):
		if s.Mode, s.size = api.FileMode, stat.Size; stat.Mode&0o100 != 0 {
			s.Mode = api.ProgramMode
		}
		s.fd, err = fsops.OpenRead(dir, name, 0)
	}
	if isAbsent(err) { // a running sandbox may just have removed it
		return side{fd: -1}, nil
	}
	return s, err
}

func (c *comparison) file(p Place, name, path string, rules *git.Directory) error {
	before, errBefore := openSide(p.Sides[0], name)
	after, errAfter := openSide(p.Sides[1], name)
	defer fsops.Close(before.fd, after.fd)
	if err := errors.Join(errBefore, errAfter); err != nil {
		return err
	}
	if before.Mode == after.Mode && before.size == after.size && string(before.Data) == string(after.Data) &&
		fsops.SameData(before.fd, after.fd, before.size) || after.Mode == 0 && rules != nil && rules.LeftOffDisk(name) {
		return nil
	}
	size := min(before.size, maxContents+1) + min(after.size, maxContents+1)
	if fits, err := c.found.makeRoom(path, size, rules == nil); !fits {
		return err
	}
	if err := errors.Join(before.load(), after.load()); err != nil {
		return fsops.PathError("read", path, err)
	}
	form, isChange := api.Form{Path: path}, true
	if rules != nil {
		form, isChange = rules.Judge(name, before.Blob, after.Blob)
	}
	if isChange {
		c.found.add(change{api.Change{Path: path, Old: before.Blob, New: after.Blob}, form, size})
	}
	return nil
}

func (s *side) load() error {
	for s.Data = slices.Grow(s.Data, int(s.size)); int64(len(s.Data)) < s.size; {
		n, err := unix.Pread(s.fd, s.Data[len(s.Data):s.size], int64(len(s.Data)))
		if n <= 0 {
			return err
		}
		s.Data = s.Data[:len(s.Data)+n]
	}
	return nil
}
