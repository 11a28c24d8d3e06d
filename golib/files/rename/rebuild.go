// Package rename lets a sandbox rename any directory.
//
// Overlayfs answers EXDEV for a directory that a lower layer has, and after a checkpoint that is every
// one. Its cure, redirect_dir, is not open to a user namespace. So the shim then has the helper make it
// a plain upper one under the same name, and tries again. The kernel makes every check.
package rename

import (
	"errors"
	"math/rand/v2"
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault/failpoint"
	"deltabox/golib/files/filesd"
	"deltabox/golib/files/layer"
	"deltabox/golib/sys/fsops"
)

// NeedsRebuild gives the path of an open directory, and whether overlayfs would refuse to move it.
func NeedsRebuild(tree *filesd.Tree, dir int) (string, bool) {
	name, err := os.Readlink(fsops.ProcPath(dir))
	return name, err == nil && tree.IsLower(name) && !tree.HasMountIn(name)
}

// Rebuild replaces a directory, and each lower one under it, with a like one that only the upper has.
// It uses what Tree.Replicate has made. Other files are moved, so descriptors and locks on them follow.
// The sandbox's processes must be stopped.
//
// With an error or without, names, contents and attributes are as they were. Either way some
// directories may be new, so whatever refers to one at or under name must be opened again by its path.
func Rebuild(tree *filesd.Tree, name string) error {
	if tree.HasMountIn(name) {
		return fsops.PathError("rebuild", name, unix.EBUSY)
	}
	if err := tree.Swap(name); err != nil || !tree.IsLower(name) {
		return err
	}
	parent, err := fsops.OpenBeneath(tree.Root(), "."+path.Dir(name), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer fsops.Close(parent)
	return tree.Remake(name, func() error {
		return fsops.KeepingTimes(parent, func() error { return rebuild(tree, parent, name) })
	})
}

// rebuild works from the leaves up, so that a failure has only one directory to put back.
func rebuild(tree *filesd.Tree, parent int, name string) error {
	if !tree.IsLower(name) {
		return nil
	}
	old, err := fsops.OpenDir(parent, path.Base(name))
	if err != nil {
		return err
	}
	defer fsops.Close(old)
	attributes, err := fsops.ReadAttributes(old)
	if err != nil {
		return err
	}
	children, err := fsops.Names(old)
	for i := 0; i < len(children) && err == nil; i++ {
		var stat unix.Stat_t
		if stat, err = fsops.Stat(old, children[i]); err == nil && fsops.IsDir(&stat) {
			err = rebuild(tree, old, name+"/"+children[i])
		}
	}
	if err == nil {
		err = replace(parent, path.Base(name), old, children, attributes)
	}
	if err != nil {
		return errors.Join(err, fsops.SetOwnTimes(old, attributes.Accessed, attributes.Modified))
	}
	return nil
}

// replace moves a directory's children to a new one, which then takes its name.
func replace(parent int, name string, old int, children []string, attributes fsops.Attributes) (err error) {
	spare := ".deltabox-" + strconv.FormatUint(rand.Uint64(), 36)
	fresh, err := fsops.MakeDir(parent, spare)
	if err != nil {
		return err
	}
	defer fsops.Close(fresh)
	var journal layer.Journal
	defer func() {
		if err != nil {
			err = errors.Join(err, journal.Revert())
		}
	}()
	journal.Add(func() error { return unix.Unlinkat(parent, spare, unix.AT_REMOVEDIR) })
	for _, child := range children {
		if err := unix.Renameat(old, child, fresh, child); err != nil {
			return fsops.PathError("move", child, err)
		}
		journal.Add(func() error { return unix.Renameat(fresh, child, old, child) })
	}
	if err := errors.Join(attributes.Apply(fresh), failpoint.Check("files-rebuild")); err != nil {
		return err
	}
	return fsops.PathError("replace", name, unix.Renameat(parent, spare, parent, name))
}
