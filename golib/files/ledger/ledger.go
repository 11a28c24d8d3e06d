// Package ledger carries the identities of a directory's files over to the files that take their places.
package ledger

import (
	"errors"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/identity"
	"deltabox/golib/sys/fsops"
)

// Root is the path of the directory itself.
const Root = "."

// Ledger has identities by relative path.
type Ledger map[string]identity.Identity

// Entry is a file that a walk has found.
type Entry struct {
	Path string
	identity.File
	// Own is its number in the layer itself. The root has none.
	Own uint64
}

// Walk visits what a directory of a layer names, parents first, as another directory shows it: that one itself, or an
// overlay that has it on top. It passes over whiteouts.
func Walk(layer, shown int, visit func(Entry) error) error {
	root, err := identity.Stat(shown, "")
	if err == nil {
		err = visit(Entry{Path: Root, File: root})
	}
	if err != nil {
		return err
	}
	return fsops.Each(layer, visitor(shown, true, visit))
}

// WalkDirectories is Walk for the directories under the root, and looks at no other file.
func WalkDirectories(layer, shown int, visit func(Entry) error) error {
	return fsops.Each(layer, visitor(shown, false, visit))
}

// visitor serves one directory, of which shown is the other side.
func visitor(shown int, filesToo bool, visit func(Entry) error) fsops.Visit {
	return func(e *fsops.Entry) error {
		if !filesToo && !e.ListedAsDir {
			return nil
		}
		f, err := identity.Stat(shown, e.Name)
		if errors.Is(err, unix.ENOENT) || err == nil && f.Type == unix.S_IFCHR {
			return nil
		}
		if err == nil {
			err = visit(Entry{e.Path(), f, e.Inode})
		}
		if err != nil || !f.IsDir() {
			return err
		}
		return fsops.InDir(e.Dir, e.Name, func(inLayer int) (err error) {
			inShown := inLayer
			if shown != e.Dir {
				// No inotify watch sees an O_PATH.
				if inShown, err = fsops.OpenBeneath(shown, e.Name, unix.O_PATH|unix.O_DIRECTORY); err != nil {
					return err
				}
				defer fsops.Close(inShown)
			}
			return e.DescendIn(inLayer, visitor(inShown, filesToo, visit))
		})
	}
}
