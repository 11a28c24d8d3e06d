package openfiles

import (
	"errors"
	"fmt"
	"path"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/filesrpc"
	"deltabox/golib/sys/fsops"
)

// Restore makes the side files again in a new overlay, given its root and its upper directory. side names a directory in run.
func Restore(root, upper, run int, side string, all []filesrpc.SideFile) error {
	for _, file := range all {
		if err := refill(root, upper, file, run, sideName(side, file.Inode)); err != nil {
			return fmt.Errorf("restore the open file %s: %w", file.Path, err)
		}
	}
	return nil
}

// inParent runs a change to the directory that a path is in, and leaves that directory's times as they were.
func inParent(root int, name string, change func(dir int, last string) error) error {
	dir, err := fsops.OpenBeneath(root, path.Dir(name), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer fsops.Close(dir)
	return fsops.KeepingTimes(dir, func() error { return change(dir, path.Base(name)) })
}

func refill(root, upper int, file filesrpc.SideFile, run int, sideFile string) error {
	source, err := fsops.OpenRead(run, sideFile, 0)
	if err != nil {
		return err
	}
	defer fsops.Close(source)
	// O_TRUNC copies up no data. Close at once: ext4 flushes a file that was truncated, at its next close.
	emptied, err := fsops.OpenBeneath(root, file.Origin, unix.O_WRONLY|unix.O_TRUNC)
	if err != nil {
		return err
	}
	fsops.Close(emptied)
	if file.Origin != file.Path {
		err := inParent(root, file.Origin, func(from int, old string) error {
			return inParent(root, file.Path, func(to int, name string) error { return unix.Renameat(from, old, to, name) })
		})
		if err != nil {
			return err
		}
	}
	// Blocks can be shared only within one file system, so the data goes in under the overlay.
	target, err := fsops.OpenBeneath(upper, file.Path, unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer fsops.Close(target)
	stat, errStat := fsops.Stat(source, "")
	attributes, errAttributes := fsops.ReadAttributes(source)
	if err := errors.Join(errStat, errAttributes); err != nil {
		return err
	}
	if err := fsops.CopyData(source, target, stat.Size); err != nil {
		return err
	}
	if err := attributes.Apply(target); err != nil {
		return err
	}
	// Any change of attributes through the overlay makes it read them all again.
	return fsops.SetTimes(root, file.Path, attributes.Accessed, attributes.Modified)
}
