// Package ledger carries the identities of a directory's files over to the files that take their places.
package ledger

import (
	"errors"

	"golang.org/x/sys/unix"

	"deltabox/golib/helper/identity"
	"deltabox/golib/helper/view/fsops"
)

// Root is the path of the directory itself.
const Root = "."

// Ledger has identities by relative path.
type Ledger map[string]identity.Identity

// Walk visits what a directory of a layer names, parents first, as another directory shows it: that one itself, or an
// overlay that has it on top. It passes over whiteouts.
func Walk(layer, shown int, visit func(path string, f identity.File) error) error {
	root, err := identity.Stat(shown, "")
	if err == nil {
		err = visit(Root, root)
	}
	if err != nil {
		return err
	}
	return walk(layer, shown, "", visit)
}

func walk(layer, shown int, prefix string, visit func(string, identity.File) error) error {
	names, err := fsops.Names(layer)
	for _, name := range names {
		var f identity.File
		if f, err = identity.Stat(shown, name); errors.Is(err, unix.ENOENT) || err == nil && f.Type == unix.S_IFCHR {
			err = nil
			continue
		}
		if err == nil {
			err = visit(prefix+name, f)
		}
		if err == nil && f.IsDir() {
			err = descend(layer, shown, name, func(layer, shown int) error { return walk(layer, shown, prefix+name+"/", visit) })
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
