// Package openfiles keeps the files that are open for writing out of a stack of layers.
//
// Each mount copies such a file up, so each layer would have it whole, and a stack would keep a large database many
// times over. One that has not changed is dropped. One that has changed becomes a side file, which lies beside the
// stack for as long as those saved files last. Each mount copies the earlier file up empty, and refills it from there.
package openfiles

import (
	"errors"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/identity"
	"deltabox/golib/files/layer"
	"deltabox/golib/sys/fsops"
)

// compareLimit is the size beyond which, where copies share their blocks, comparing costs more than it saves.
const compareLimit = 1 << 20

// Extraction takes out of a new layer what need not stay in it. It only ever renames, so the
// mounts that still use the layer's files are none the worse if it is taken back.
type Extraction struct {
	Run          int
	Top          int       // the new layer; the journal borrows it and Run
	Stack        layer.Dir // the new layer and all below it
	Journal      *layer.Journal
	SharesBlocks bool
	Previous     filesrpc.OpenFiles
	// These are directories in Run. Side is made if it is needed and missing.
	PreviousSide, Side, Trash string
	// Identities are those of the new layer, and Volume has those of the layers below.
	Identities identity.ByPath
	Volume     *identity.Volume

	sideFiles []filesrpc.SideFile
	discards  int
}

// Extract takes the paths of the files that are open for writing, and gives what the next mounts must restore.
func (e *Extraction) Extract(open []string) ([]filesrpc.SideFile, error) {
	for _, path := range open {
		if err := e.Stack.InParent(path, func(parent layer.Dir, name string) error { return e.extractFile(path, parent, name) }); err != nil {
			return nil, err
		}
	}
	return e.sideFiles, nil
}

func sideName(side string, inode uint64) string { return side + "/" + strconv.FormatUint(inode, 10) }

func (e *Extraction) extractFile(path string, parent layer.Dir, name string) error {
	entry, err := parent.Visible(name)
	if entry == nil || entry.Layer != 0 || !fsops.IsRegular(&entry.Stat) {
		return err
	}
	below, err := parent.From(1).Visible(name)
	if below == nil || !fsops.IsRegular(&below.Stat) || below.Stat.Nlink != entry.Stat.Nlink {
		return err
	}
	id := e.Identities[path]
	earlier, err := identity.Stat(below.FD, name)
	if err != nil {
		return err
	}
	if e.Volume.Identity(earlier) == id && e.isSame(entry, name, below.FD, name) {
		return e.discardAll(path, &below.Stat)
	}
	if entry.Stat.Nlink > 1 {
		return nil
	}
	if len(e.sideFiles) == 0 {
		if err := unix.Mkdirat(e.Run, e.Side, 0o700); err == nil {
			e.Journal.Add(func() error { return unix.Unlinkat(e.Run, e.Side, unix.AT_REMOVEDIR) })
		} else if !errors.Is(err, unix.EEXIST) {
			return fsops.PathError("mkdir", e.Side, err)
		}
	}
	e.sideFiles = append(e.sideFiles, filesrpc.SideFile{Inode: id.Number, Origin: path, Path: path, Identity: id})
	last, side := sideName(e.PreviousSide, id.Number), sideName(e.Side, id.Number)
	if e.Previous.SideDir != 0 && e.isSame(entry, name, e.Run, last) && unix.Linkat(e.Run, last, e.Run, side, 0) == nil {
		e.Journal.Add(func() error { return unix.Unlinkat(e.Run, side, 0) })
		return e.discard(path)
	}
	return e.moveOut(path, side)
}

func (e *Extraction) isSame(entry *layer.Entry, name string, otherDir int, otherName string) bool {
	if e.SharesBlocks && entry.Stat.Size > compareLimit {
		return false
	}
	a, errA := fsops.OpenRead(entry.FD, name, 0)
	b, errB := fsops.OpenRead(otherDir, otherName, 0)
	defer fsops.Close(a, b)
	return errA == nil && errB == nil && fsops.SameFile(a, b)
}

// discardAll drops a file under all its names, if the layers below show its original under just those.
func (e *Extraction) discardAll(path string, original *unix.Stat_t) error {
	if original.Nlink == 1 {
		return e.discard(path)
	}
	var names []string
	for other, id := range e.Identities {
		if id.Number != e.Identities[path].Number {
			continue
		}
		_ = e.Stack.InParent(other, func(parent layer.Dir, name string) error {
			if below, _ := parent.From(1).Visible(name); below != nil && below.Stat.Ino == original.Ino {
				names = append(names, other)
			}
			return nil
		})
	}
	var err error
	for i := 0; len(names) == int(original.Nlink) && i < len(names) && err == nil; i++ {
		err = e.discard(names[i])
	}
	return err
}

func (e *Extraction) discard(path string) error {
	_, err := e.Discard(path)
	return err
}

// Discard takes a file out of the new layer, and gives its name in Run.
func (e *Extraction) Discard(path string) (string, error) {
	e.discards++
	name := e.Trash + "/" + strconv.Itoa(e.discards)
	return name, e.moveOut(path, name)
}

// moveOut renames an entry of the new layer to a path in the run directory.
func (e *Extraction) moveOut(path, to string) error {
	top, run := layer.Dir{{FD: e.Top}}, e.Run
	change := func(rename func(dir int, name string) error) error {
		return top.InParent(path, func(parent layer.Dir, name string) error {
			if len(parent) == 0 {
				return fsops.PathError("set aside", path, unix.ENOENT)
			}
			return fsops.KeepingTimes(parent[0].FD, func() error {
				return fsops.PathError("set aside", path, rename(parent[0].FD, name))
			})
		})
	}
	return change(func(dir int, name string) error {
		if err := unix.Renameat(dir, name, run, to); err != nil {
			return err
		}
		e.Journal.Add(func() error {
			return change(func(dir int, name string) error { return unix.Renameat(run, to, dir, name) })
		})
		return nil
	})
}

// Pins gives the places in a stack of the layers that make up a half-read directory, whose order a merge would change.
// With files, it adds those that have an open file: DeltaFS would show the change time of its copy.
func Pins(stack layer.Dir, open []driver.OpenFile, files bool) ([]int, error) {
	var places []int
	for _, file := range open {
		err := stack.InParent(file.Path, func(parent layer.Dir, name string) error {
			entry, err := parent.Visible(name)
			if entry == nil || !fsops.IsDir(&entry.Stat) {
				if entry != nil && files {
					places = append(places, entry.Layer)
				}
				return err
			}
			parts, err := parent.Child(name)
			parts.Close() // only their places matter
			for _, part := range parts {
				places = append(places, part.Layer)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(places))), nil
}
