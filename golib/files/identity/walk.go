package identity

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

// RootPath is the path of a layer's own directory.
const RootPath = "."

// ByPath has identities by relative path. It passes those of a directory's files on to the files that take their places.
type ByPath map[string]Identity

// LayerFile is a file that WalkLayer has found.
type LayerFile struct {
	Path string
	File
	// Own is its number in the layer itself. The root has none.
	Own uint64
}

// WalkLayer visits what a directory of a layer names, parents first, as another directory shows it: that one itself, or an
// overlay that has it on top. It passes over whiteouts, and what is under an entry for which visit gives fs.SkipDir.
func WalkLayer(layer, shown int, visit func(LayerFile) error) error {
	root, err := Stat(shown, "")
	if err == nil {
		err = visit(LayerFile{Path: RootPath, File: root})
	}
	if err != nil {
		return err
	}
	return fsops.Each(layer, visitor(shown, true, visit))
}

// WalkDirectories is WalkLayer for the directories under the root, and looks at no other file.
func WalkDirectories(layer, shown int, visit func(LayerFile) error) error {
	return fsops.Each(layer, visitor(shown, false, visit))
}

// visitor serves one directory, of which shown is the other side.
func visitor(shown int, filesToo bool, visit func(LayerFile) error) fsops.Visit {
	return func(e *fsops.Entry) error {
		if !filesToo && !e.ListedAsDir {
			return nil
		}
		f, err := Stat(shown, e.Name)
		if errors.Is(err, unix.ENOENT) || err == nil && f.Type == unix.S_IFCHR {
			return nil
		}
		if err == nil {
			err = visit(LayerFile{e.Path(), f, e.Inode})
		}
		if errors.Is(err, fs.SkipDir) {
			return nil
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
