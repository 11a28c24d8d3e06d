package openfiles

import (
	"errors"
	"fmt"
	"path"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/deltas"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/sys/fsops"
)

// Restore makes the side files that have no deltas again in a new overlay, given its root and its upper directory.
// side names a directory in run.
func Restore(root, upper, run int, side string, all []filesrpc.SideFile) error {
	for _, file := range all {
		if len(file.Deltas) > 0 {
			continue
		}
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
	source, err := deltas.Open(run, sideFile, "", nil)
	if err != nil {
		return err
	}
	defer source.Close()
	return Refill(root, upper, file.Origin, file.Path, source)
}

// Refill copies up the file at origin, moves it to a path, and makes it a version.
func Refill(root, upper int, origin, to string, source *deltas.Version) error {
	// O_TRUNC copies up no data. Close at once: ext4 flushes a file that was truncated, at its next close.
	emptied, err := fsops.OpenBeneath(root, origin, unix.O_WRONLY|unix.O_TRUNC)
	if err != nil {
		return err
	}
	fsops.Close(emptied)
	if origin != to {
		err := inParent(root, origin, func(from int, old string) error {
			return inParent(root, to, func(dir int, name string) error { return unix.Renameat(from, old, dir, name) })
		})
		if err != nil {
			return err
		}
	}
	// Blocks can be shared only within one file system, so the data goes in under the overlay.
	target, err := fsops.OpenBeneath(upper, to, unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer fsops.Close(target)
	attributes, err := source.Attributes()
	if err := errors.Join(err, source.Fill(target)); err != nil {
		return err
	}
	// Any change of attributes through the overlay makes it read them all again.
	return fsops.SetTimes(root, to, attributes.Accessed, attributes.Modified)
}
