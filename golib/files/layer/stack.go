// Package layer reads and writes layers as overlayfs does, without mounting them.
package layer

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

const opaqueAttribute = fsops.OverlayPrefix + "opaque"

// IsWhiteout reports the mark of a removed name.
func IsWhiteout(stat *unix.Stat_t) bool {
	return stat.Mode&unix.S_IFMT == unix.S_IFCHR && stat.Rdev == 0
}

// MakeWhiteout hides a name of the layers below.
func MakeWhiteout(dir int, name string) error {
	return fsops.PathError("make a whiteout for", name, unix.Mknodat(dir, name, unix.S_IFCHR, 0))
}

// MakeOpaque has a directory hide those of the layers below.
func MakeOpaque(dir int) error {
	return fsops.PathError("mark opaque", ".", unix.Fsetxattr(dir, opaqueAttribute, []byte("y"), 0))
}

// Link gives another name to the file at a path of any length under root.
func Link(root int, path string, dir int, name string) error {
	return Dir{{FD: root}}.InParent(path, func(parent Dir, first string) error {
		return fsops.PathError("link", name, unix.Linkat(parent[0].FD, first, dir, name, 0))
	})
}

// IsOpaque reports a directory that hides those of the layers below.
func IsOpaque(dir int) bool {
	var value [2]byte
	n, err := unix.Fgetxattr(dir, opaqueAttribute, value[:])
	return err == nil && n == 1 && value[0] == 'y'
}

// IsCopiedUp reports an entry of an upper directory that began as a copy of a lower one.
func IsCopiedUp(fd int) bool {
	_, err := unix.Fgetxattr(fd, fsops.OverlayPrefix+"origin", nil)
	return err == nil
}

// Part is one layer's share of a directory.
type Part struct {
	FD    int
	Layer int // its place in the stack, from the top
}

// Dir is a directory as an overlay would show it: its parts, the newest first.
type Dir []Part

// OpenStack opens the root of a stack of directories in run. A name may be a link to a host directory.
func OpenStack(run int, names []string) (Dir, error) {
	root := make(Dir, 0, len(names))
	for i, name := range names {
		fd, err := fsops.OpenDir(run, name+"/.")
		if err != nil {
			root.Close()
			return nil, err
		}
		root = append(root, Part{FD: fd, Layer: i})
	}
	return root, nil
}

// Close closes the parts.
func (d Dir) Close() {
	for _, part := range d {
		fsops.Close(part.FD)
	}
}

// Names lists what the parts have, whiteouts too, with each name once.
func (d Dir) Names() (names []string, err error) {
	for _, part := range d {
		found, err := fsops.Names(part.FD)
		if err != nil {
			return nil, err
		}
		names = append(names, found...)
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// From leaves out the parts above a layer. It shares the descriptors.
func (d Dir) From(layer int) Dir {
	for len(d) > 0 && d[0].Layer < layer {
		d = d[1:]
	}
	return d
}

// Entry is the newest thing that has a name.
type Entry struct {
	Part
	Stat unix.Stat_t
}

// Top finds the newest entry of a name, even a whiteout. It gives nil if no part has one.
func (d Dir) Top(name string) (*Entry, error) {
	for _, part := range d {
		stat, err := fsops.Stat(part.FD, name)
		if err == nil {
			return &Entry{Part: part, Stat: stat}, nil
		}
		if !errors.Is(err, unix.ENOENT) {
			return nil, err
		}
	}
	return nil, nil //nolint:nilnil // absence is an answer
}

// Visible is Top, but gives nil for a whiteout too.
func (d Dir) Visible(name string) (*Entry, error) {
	entry, err := d.Top(name)
	if entry != nil && IsWhiteout(&entry.Stat) {
		entry = nil
	}
	return entry, err
}

// Child opens a subdirectory. It has no parts if the name is not a directory.
func (d Dir) Child(name string) (Dir, error) {
	var child Dir
	for _, part := range d {
		fd, err := fsops.OpenDir(part.FD, name)
		switch {
		case errors.Is(err, unix.ENOENT):
			continue
		case errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.ELOOP):
			return child, nil
		case err != nil:
			child.Close()
			return nil, err
		}
		child = append(child, Part{FD: fd, Layer: part.Layer})
		if IsOpaque(fd) {
			break
		}
	}
	return child, nil
}

// InParent calls visit with the directory that a relative path is in, and the path's last name.
func (d Dir) InParent(path string, visit func(parent Dir, name string) error) error {
	first, rest, deeper := strings.Cut(path, "/")
	if !deeper {
		return visit(d, path)
	}
	child, err := d.Child(first)
	if err != nil {
		return err
	}
	defer child.Close()
	return child.InParent(rest, visit)
}
