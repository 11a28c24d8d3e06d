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
	return walker{visit, true}.walk(layer, shown, "")
}

// WalkDirectories is Walk for the directories under the root, and looks at no other file.
func WalkDirectories(layer, shown int, visit func(Entry) error) error {
	return walker{visit, false}.walk(layer, shown, "")
}

type walker struct {
	visit func(Entry) error
	files bool
}

func (w walker) walk(layer, shown int, prefix string) error {
	listed, err := fsops.Entries(layer)
	for _, entry := range listed {
		if !w.files && !entry.IsDir {
			continue
		}
		var f identity.File
		if f, err = identity.Stat(shown, entry.Name); errors.Is(err, unix.ENOENT) || err == nil && f.Type == unix.S_IFCHR {
			err = nil
			continue
		}
		if err == nil {
			err = w.visit(Entry{prefix + entry.Name, f, entry.Inode})
		}
		if err == nil && f.IsDir() {
			err = descend(layer, shown, entry.Name, func(layer, shown int) error { return w.walk(layer, shown, prefix+entry.Name+"/") })
		}
		if err != nil {
			return err
		}
	}
	return err
}

func descend(layer, shown int, name string, work func(layer, shown int) error) error {
	return fsops.InDir(layer, name, func(inLayer int) error {
		if shown == layer {
			return work(inLayer, inLayer)
		}
		inShown, err := fsops.OpenBeneath(shown, name, unix.O_PATH|unix.O_DIRECTORY) // which no inotify watch sees
		if err != nil {
			return err
		}
		defer fsops.Close(inShown)
		return work(inLayer, inShown)
	})
}
