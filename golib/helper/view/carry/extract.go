// Package carry keeps, from one overlay mount to the next, the two things that copy-up loses.
//
// An open file must keep its inode number. Overlayfs shows a copied-up file with its original's number,
// but only until the copy becomes a lower itself. So the copy is held out of the stack, and each mount
// copies the original up again and refills it.
//
// Copy-up gives one name of a hard-linked file a copy of its own. The kernel's cure, index=on, is not
// open to a user namespace. So each mount copies such files up and links them again before any use.
package carry

import (
	"errors"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/helper/ids"
	"deltabox/golib/helper/view/fsops"
	"deltabox/golib/helper/view/layer"
	"deltabox/golib/layers/plan"
)

// Without root, a volume keeps this many hard-linked files whole, of this many bytes in all.
const (
	maxLinkedFiles = 256
	maxLinkedBytes = 16 << 20
)

// compareLimit is the size beyond which, where copies share their blocks, comparing costs more than it saves.
const compareLimit = 1 << 20

// Extraction takes out of a new layer what must not stay in it. It only ever renames, so the
// mounts that still use the layer's files are none the worse if it is taken back.
type Extraction struct {
	Run          int
	Top          int       // the new layer; the journal borrows it and Run
	Stack        layer.Dir // the new layer and all below it
	Survey       layer.Survey
	Journal      *layer.Journal
	SharesBlocks bool
	Previous     plan.Carried
	// These are directories in Run. Side is made if any file is held.
	PreviousSide, Side, Trash string

	carried  plan.Carried
	discards int
}

// Extract gives what the next mounts must restore, and the layer's weight without what has left it.
func (e *Extraction) Extract(open []driver.OpenFile) (plan.Carried, int64, error) {
	for _, file := range open {
		err := e.Stack.InParent(file.Path, func(parent layer.Dir, name string) error { return e.hold(file, parent, name) })
		if err != nil {
			return plan.Carried{}, 0, err
		}
	}
	e.carried.Links = Affordable(e.Top, e.Survey.Links)
	for _, names := range e.carried.Links {
		if !e.isUnchangedGroup(names) {
			continue
		}
		for _, name := range names {
			if err := e.discard(name); err != nil {
				return plan.Carried{}, 0, err
			}
		}
	}
	return e.carried, max(e.Survey.Weight, 0), nil
}

func sideName(side string, inode uint64) string { return side + "/" + strconv.FormatUint(inode, 10) }

func (e *Extraction) hold(file driver.OpenFile, parent layer.Dir, name string) error {
	entry, err := parent.Visible(name)
	if entry == nil || entry.Layer != 0 || entry.Stat.Ino == file.Inode || !fsops.IsRegular(&entry.Stat) || entry.Stat.Nlink != 1 {
		return err
	}
	below, err := parent.From(1).Visible(name)
	if err != nil {
		return err
	}
	origin := file.Path
	if !isOrigin(below, file.Inode) {
		if origin = e.findOrigin(file.Inode); origin == "" || below != nil && fsops.IsDir(&below.Stat) {
			return nil
		}
		if err := e.discard(origin); err != nil { // its whiteout
			return err
		}
	}
	if origin == file.Path && e.isSame(entry, name, below.FD, name) {
		return e.discard(file.Path)
	}
	if len(e.carried.Held) == 0 {
		if err := unix.Mkdirat(e.Run, e.Side, 0o700); err != nil {
			return fsops.PathError("mkdir", e.Side, err)
		}
		e.Journal.Add(func() error { return unix.Unlinkat(e.Run, e.Side, unix.AT_REMOVEDIR) })
	}
	e.carried.Held = append(e.carried.Held, plan.Held{Inode: file.Inode, Origin: origin, Path: file.Path})
	earlier, side := sideName(e.PreviousSide, file.Inode), sideName(e.Side, file.Inode)
	if e.Previous.Side != 0 && e.isSame(entry, name, e.Run, earlier) && unix.Linkat(e.Run, earlier, e.Run, side, 0) == nil {
		e.Journal.Add(func() error { return unix.Unlinkat(e.Run, side, 0) })
		return e.discard(file.Path)
	}
	return e.moveOut(file.Path, side)
}

// isOrigin reports a lower file whose copy-up would show this inode number.
func isOrigin(entry *layer.Entry, inode uint64) bool {
	return entry != nil && entry.Stat.Ino == inode && entry.Stat.Nlink == 1 && fsops.IsRegular(&entry.Stat)
}

// findOrigin looks for the name that a file was renamed from. It gives "" if something else has that name now.
func (e *Extraction) findOrigin(inode uint64) (origin string) {
	for _, whiteout := range e.Survey.Whiteouts {
		_ = e.Stack.InParent(whiteout, func(parent layer.Dir, name string) error {
			if hidden, _ := parent.From(1).Visible(name); isOrigin(hidden, inode) {
				origin = whiteout
			}
			return nil
		})
		if origin != "" {
			break
		}
	}
	return origin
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

// isUnchangedGroup reports that the layers below show the same file under just these names.
func (e *Extraction) isUnchangedGroup(names []string) bool {
	var inode uint64
	for i, path := range names {
		same := false
		_ = e.Stack.InParent(path, func(parent layer.Dir, name string) error {
			entry, _ := parent.Visible(name)
			below, _ := parent.From(1).Visible(name)
			if entry == nil || below == nil || !fsops.IsRegular(&below.Stat) || below.Stat.Nlink != uint64(len(names)) {
				return nil
			}
			if i == 0 && e.isSame(entry, name, below.FD, name) {
				inode = below.Stat.Ino
			}
			same = below.Stat.Ino == inode
			return nil
		})
		if !same {
			return false
		}
	}
	return true
}

func (e *Extraction) discard(path string) error {
	e.discards++
	return e.moveOut(path, e.Trash+"/"+strconv.Itoa(e.discards))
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
		stat, err := fsops.Stat(dir, name)
		if err = errors.Join(err, unix.Renameat(dir, name, run, to)); err != nil {
			return err
		}
		e.Survey.Weight -= layer.Weight(&stat) / int64(max(stat.Nlink, 1))
		e.Journal.Add(func() error {
			return change(func(dir int, name string) error { return unix.Renameat(run, to, dir, name) })
		})
		return nil
	})
}

// Affordable gives the groups of names in a layer that each mount will link again: all of them
// for root, and otherwise the smallest files, as far as the budget goes.
func Affordable(dir int, groups [][]string) [][]string {
	type sized struct {
		names []string
		size  int64
	}
	var candidates []sized
	for _, names := range groups {
		tooLong := slices.ContainsFunc(names, func(name string) bool { return len(name) >= unix.PathMax })
		if stat, err := fsops.Stat(dir, names[0]); err == nil && len(names) > 1 && !tooLong {
			candidates = append(candidates, sized{names, stat.Size})
		}
	}
	slices.SortStableFunc(candidates, func(a, b sized) int { return int(a.size - b.size) })
	var kept [][]string
	var bytes int64
	for _, candidate := range candidates {
		bytes += candidate.size
		if !ids.CallerIsRoot() && (len(kept) == maxLinkedFiles || bytes > maxLinkedBytes) {
			break
		}
		kept = append(kept, candidate.names)
	}
	return kept
}

// Pins gives the places in a stack of the layers that open files have their inode numbers from,
// and of those that make up a half-read directory, whose order a merge would change.
func Pins(stack layer.Dir, open []driver.OpenFile, carried plan.Carried) ([]int, error) {
	origins := map[uint64]string{}
	for _, held := range carried.Held {
		origins[held.Inode] = held.Origin
	}
	var places []int
	for _, file := range open {
		if origin, held := origins[file.Inode]; held {
			file.Path = origin
		}
		err := stack.InParent(file.Path, func(parent layer.Dir, name string) error {
			entry, err := parent.Visible(name)
			// A file whose number could not be kept has that of its new layer from now on.
			if entry != nil && !slices.Contains(places, entry.Layer) {
				places = append(places, entry.Layer)
			}
			if entry == nil || !fsops.IsDir(&entry.Stat) {
				return err
			}
			parts, err := parent.Child(name)
			parts.Close() // only their places matter
			for _, part := range parts {
				if !slices.Contains(places, part.Layer) {
					places = append(places, part.Layer)
				}
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return places, nil
}
