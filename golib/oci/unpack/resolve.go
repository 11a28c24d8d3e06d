package unpack

import (
	"errors"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

// maxLinks is the kernel's limit for one path.
const maxLinks = 40

// purpose tells resolve what to do where a path does not simply lead on.
type purpose int

const (
	toRead  purpose = iota
	toWrite         // makes the directories that are missing
	// toHide stops at a link that the present layer has made. Some builders turn a directory into a link, and
	// then list whiteouts for what it held.
	toHide
)

// directory is an open one, with its path free of links.
type directory struct {
	fd   int
	path string
}

func (d directory) close()                  { fsops.Close(d.fd) }
func (d directory) join(name string) string { return path.Join(d.path, name) }

func (t *Tree) open(name string) (directory, error) {
	fd, err := fsops.OpenBeneath(t.root, name, unix.O_RDONLY|unix.O_DIRECTORY)
	dir := directory{fd, name}
	if err == nil {
		if err = t.noteTime(dir); err != nil {
			dir.close()
		}
	}
	return dir, err
}

// resolve opens a directory. An absolute link starts at the tree's root, and ".." stops there.
func (t *Tree) resolve(name string, why purpose) (directory, error) {
	if dir, err := t.open(name); err == nil {
		return dir, nil
	}
	at, ahead := ".", strings.Split(name, "/")
	for links := 0; len(ahead) > 0; {
		step := ahead[0]
		ahead = ahead[1:]
		if step == "" || step == "." || step == ".." {
			at = path.Join(".", path.Join("/", at, step))
			continue
		}
		target, err := t.enter(at, step, why)
		switch {
		case err != nil:
			return directory{}, err
		case target == "":
			at = path.Join(at, step)
			continue
		case links == maxLinks:
			return directory{}, unix.ELOOP
		case path.IsAbs(target):
			at = "."
		}
		links++
		ahead = append(strings.Split(target, "/"), ahead...)
	}
	return t.open(at)
}

// enter gives the target of a link, or nothing for a directory.
func (t *Tree) enter(at, name string, why purpose) (target string, err error) {
	dir, err := t.open(at)
	if err != nil {
		return "", err
	}
	defer dir.close()
	stat, err := fsops.Stat(dir.fd, name)
	switch {
	case errors.Is(err, unix.ENOENT) && why == toWrite:
		return "", t.addDir(dir, name, &impliedDir)
	case err != nil || fsops.IsDir(&stat):
		return "", err
	case !fsops.IsSymlink(&stat) || why == toHide && t.written[dir.join(name)]:
		return "", unix.ENOTDIR
	}
	return fsops.Readlink(dir.fd, name)
}
