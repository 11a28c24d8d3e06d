// Package compare finds the files that differ between two views of a directory. It looks only where their layers do.
package compare

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/api"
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
	raw      bool
	selected selection
	found    found
	tracked  *tracked
}

// Under gives the changes under a relative path, sorted, without those that git would ignore.
func Under(ctx context.Context, root Place, path string, scope api.Scope) (api.Diff, error) {
	name, rest, deeper := strings.Cut(path, "/")
	top, err := root.child(name)
	if err != nil {
		return api.Diff{}, err
	}
	defer top.close()
	if deeper {
		return Under(ctx, top, rest, scope)
	}
	selected, err := selectPaths(scope.Paths)
	if err != nil {
		return api.Diff{}, err
	}
	c := &comparison{raw: scope.Raw, selected: selected, tracked: &tracked{roots: top.Sides}}
	err = c.directory(ctx, top, "", parseRules("", top.read(".git/info/exclude")), false)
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

// read gives a small file of the new side, or of the old if the new has no such directory.
func (p Place) read(path string) []byte {
	const limit = 1 << 20
	dir := p.Sides[1]
	if dir < 0 {
		dir = p.Sides[0]
	}
	file := openRegular(dir, path)
	if file == nil {
		return nil
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, limit))
	return data
}

func openRegular(dir int, path string) *os.File {
	place, err := fsops.OpenBeneath(dir, path, unix.O_PATH)
	if err != nil {
		return nil
	}
	defer fsops.Close(place)
	if stat, err := fsops.Stat(place, ""); err != nil || !fsops.IsRegular(&stat) {
		return nil
	}
	file, _ := os.OpenFile(fsops.ProcPath(place), os.O_RDONLY|unix.O_NONBLOCK, 0)
	return file
}

// directory compares a place whose path is prefix. Nothing in one that is ignored can be taken back in by a rule.
func (c *comparison) directory(ctx context.Context, p Place, prefix string, inherited rules, ignored bool) error {
	names, err := p.names()
	active := slices.Concat(inherited, parseRules(prefix, p.read(".gitignore")))
	if c.raw {
		active = nil
	}
	for i := 0; i < len(names) && err == nil; i++ {
		name, path := names[i], prefix+names[i]
		if strings.EqualFold(name, ".git") || !c.selected.reaches(path) { // no patch may write there
			continue
		}
		if c.selected.has(path) && (!ignored && !active.ignores(path, false) || c.tracked.has(path)) {
			err = c.file(p, name, path)
		}
		if hidden := ignored || active.ignores(path, true); err == nil && (!hidden || c.tracked.has(path+"/")) {
			err = c.subdirectory(ctx, p, name, path, active, hidden)
		}
	}
	return errors.Join(err, ctx.Err())
}

func (c *comparison) subdirectory(ctx context.Context, p Place, name, path string, active rules, ignored bool) error {
	child, err := p.child(name)
	if err != nil {
		return err
	}
	defer child.close()
	if child.Sides == [2]int{-1, -1} {
		return nil
	}
	return c.directory(ctx, child, path+"/", active, ignored)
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

func (c *comparison) file(p Place, name, path string) error {
	before, errBefore := openSide(p.Sides[0], name)
	after, errAfter := openSide(p.Sides[1], name)
	defer fsops.Close(before.fd, after.fd)
	if err := errors.Join(errBefore, errAfter); err != nil {
		return err
	}
	if before.Mode == after.Mode && before.size == after.size && string(before.Data) == string(after.Data) &&
		fsops.SameData(before.fd, after.fd, before.size) {
		return nil
	}
	size := min(before.size, maxContents+1) + min(after.size, maxContents+1)
	if fits, err := c.found.makeRoom(path, size, c.raw); !fits {
		return err
	}
	err := errors.Join(before.load(), after.load())
	c.found.add(change{api.Change{Path: path, Old: before.Blob, New: after.Blob}, api.Form{Path: path}, size})
	return fsops.PathError("read", path, err)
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
