package build

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/build/dockerfile"
	"deltabox/golib/fault"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/rundir"
)

// maxLinks is the kernel's limit for one path.
const maxLinks = 40

// tree is files to read: the context, or a stage's. The kernel is never asked to follow a link in it, so no path
// leads out. A real path is relative, has no link, and is "." for the root.
type tree struct {
	ctx  context.Context
	root int
	name string // for messages

	// Only the context has these.
	ignored *patterns
	store   *unix.Stat_t
}

func (t *tree) isContext() bool { return t.store != nil }

func (t *tree) failure(name string, err error) error {
	return fault.New(fault.OS, "%s in %s: %w", path.Join("/", name), t.name, causeOf(err))
}

// inParent gives work the directory that has a real path, and the name there.
func (t *tree) inParent(real string, work func(dir int, name string) error) error {
	dir, err := fsops.OpenBeneath(t.root, path.Dir(real), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return t.failure(path.Dir(real), err)
	}
	defer fsops.Close(dir)
	return work(dir, path.Base(real))
}

// lookUp gives nil for what is missing, or is no part of the context.
func (t *tree) lookUp(real string) (found *unix.Stat_t, link string, err error) {
	err = t.inParent(real, func(dir int, name string) error {
		stat, err := fsops.Stat(dir, name)
		if err == nil && fsops.IsSymlink(&stat) {
			link, err = fsops.Readlink(dir, name)
		}
		if err != nil {
			return t.failure(real, err)
		}
		if !t.isStores(dir, name) && (!t.ignored.match(real) || fsops.IsDir(&stat) && t.holdsException(real)) {
			found = &stat
		}
		return nil
	})
	if errors.Is(err, unix.ENOENT) {
		err = nil
	}
	return found, link, err
}

// isStores reports one of a store's own directories. The store may lie in the context.
func (t *tree) isStores(dir int, name string) bool {
	if !t.isContext() || !rundir.IsOurs(name) {
		return false
	}
	parent, err := fsops.Stat(dir, "")
	return err == nil && parent.Dev == t.store.Dev && parent.Ino == t.store.Ino
}

var errFound = errors.New("found")

// holdsException reports that an ignored directory is in the context after all, for something that it holds.
func (t *tree) holdsException(real string) bool {
	return errors.Is(t.read(selection{real: real}, func(e entry) error {
		if e.isTop {
			return nil
		}
		return errFound
	}), errFound)
}

// resolve follows links as if the tree were the root. It gives no stat for a path that does not exist yet.
func (t *tree) resolve(name string) (real string, stat *unix.Stat_t, err error) {
	real, ahead := ".", strings.Split(path.Join("/", name), "/")
	for links := 0; len(ahead) > 0; {
		next := path.Join(".", path.Join("/", real, ahead[0]))
		ahead = ahead[1:]
		var link string
		if stat, link, err = t.lookUp(next); err != nil {
			return "", nil, err
		} else if stat == nil || link == "" {
			real = next
			continue
		}
		if links++; links > maxLinks {
			return "", nil, t.failure(name, unix.ELOOP)
		} else if path.IsAbs(link) {
			real = "."
		}
		ahead = append(strings.Split(link, "/"), ahead...)
	}
	return real, stat, nil
}

// existing is resolve for a source.
func (t *tree) existing(name string) (string, error) {
	real, stat, err := t.resolve(name)
	if err != nil || stat != nil {
		return real, err
	}
	why := ""
	switch written := path.Join(".", path.Join("/", name)); {
	case t.ignored.match(real):
		why = ", since " + ignoreFile + " leaves it out"
	case real != written:
		why = fmt.Sprintf(": links lead from it to /%s, and cannot leave %s", real, t.name)
	case t.isContext() && (path.IsAbs(name) || strings.HasPrefix(path.Clean(name), "..")):
		why = ", and nothing outside that can be read"
	}
	return "", &fault.Error{Code: fault.OS, Errno: unix.ENOENT, Message: fmt.Sprintf("%s is not in %s%s", name, t.name, why)}
}

// glob gives the paths that a pattern matches, in order. It follows links only as far as the first wildcard.
func (t *tree) glob(pattern string) ([]string, error) {
	parts := strings.Split(path.Join("/", pattern), "/")
	first := slices.IndexFunc(parts, func(part string) bool { return strings.ContainsAny(part, wildcards) })
	if first < 0 {
		return []string{pattern}, nil
	}
	start, err := t.existing(path.Join(parts[:first]...))
	matches := []string{start}
	for _, part := range parts[first:] {
		if err == nil {
			matches, err = t.matchIn(matches, part)
		}
	}
	return matches, err
}

func (t *tree) matchIn(dirs []string, pattern string) (matches []string, _ error) {
	for _, dir := range dirs {
		fd, err := fsops.OpenBeneath(t.root, dir, unix.O_RDONLY|unix.O_DIRECTORY)
		if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
			continue
		} else if err != nil {
			return nil, t.failure(dir, err)
		}
		names, err := fsops.Names(fd)
		if fsops.Close(fd); err != nil {
			return nil, t.failure(dir, err)
		}
		slices.Sort(names)
		for _, name := range names {
			if matched, _ := path.Match(pattern, name); !matched {
				continue
			}
			if stat, _, err := t.lookUp(path.Join(dir, name)); err != nil {
				return nil, err
			} else if stat != nil {
				matches = append(matches, path.Join(dir, name))
			}
		}
	}
	return matches, nil
}

// selections gives what one source of a copy stands for.
func (t *tree) selections(source string, of *dockerfile.Copy) (all []selection, err error) {
	var each selection
	if each.excluded, err = newPatterns(of.Exclude); err != nil {
		return nil, invalid("--exclude: %v", err)
	}
	if of.KeepsParents {
		pivot, rest, found := strings.Cut(source, "/./")
		if !found {
			pivot, rest = ".", source
		}
		if !strings.ContainsAny(source, wildcards) {
			if _, err := t.existing(source); err != nil {
				return nil, err
			}
		}
		if source, rest = pivot, path.Join("/", rest)[1:]; rest != "" {
			if each.only, err = newPatterns([]string{rest}); err != nil {
				return nil, invalid("%v", err)
			}
		}
	}
	names, err := t.glob(source)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if each.real, err = t.existing(name); err != nil {
			return nil, err
		}
		// A wildcard's matches are judged by their own names, and a directory's contents by their paths in it.
		if each.name = path.Base(path.Join("/", name)); name == source || !each.excluded.match(each.name) {
			all = append(all, each)
		}
	}
	return all, nil
}
