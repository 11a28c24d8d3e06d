package filesd

import (
	"errors"
	"math/rand/v2"
	"strconv"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/layer"
	"deltabox/golib/sys/fsops"
)

// ListWithout runs list while some names are missing from the listings of a directory. Overlayfs keeps the list
// that an open directory began with, so one that list opens and reads from will never give those names, whatever
// order its layers put them in. Nothing may be running in the tree.
func (t *Tree) ListWithout(path string, names []string, list func() error) error {
	return t.inUpper(path, func(_, upper int, relative string) error {
		shown, err := fsops.OpenBeneath(t.root, "."+path, unix.O_PATH|unix.O_DIRECTORY)
		if err != nil {
			return err
		}
		defer fsops.Close(shown)
		return fsops.KeepingTimes(shown, func() error {
			if err := renewListing(shown); err != nil {
				return err
			}
			dir, err := fsops.OpenBeneath(upper, relative, unix.O_PATH|unix.O_DIRECTORY)
			if err != nil {
				return err
			}
			defer fsops.Close(dir)
			var journal layer.Journal
			if err = t.service.hide(dir, names, &journal); err == nil {
				err = list()
			}
			return errors.Join(err, journal.Revert(), renewListing(shown))
		})
	})
}

// renewListing copies a directory up, and has overlayfs drop the list that it shares between readers.
func renewListing(dir int) error {
	name := ".deltabox-" + strconv.FormatUint(rand.Uint64(), 36)
	if err := unix.Mknodat(dir, name, unix.S_IFREG, 0); err != nil {
		return fsops.PathError("create", name, err)
	}
	return fsops.PathError("remove", name, unix.Unlinkat(dir, name, 0))
}

// hide puts whiteouts in a directory of an upper. What had their names waits in the run directory.
func (s *Service) hide(dir int, names []string, journal *layer.Journal) error {
	for _, name := range names {
		err := layer.MakeWhiteout(dir, name)
		if errors.Is(err, unix.EEXIST) {
			aside := "aside." + strconv.FormatUint(rand.Uint64(), 36)
			if err := unix.Renameat(dir, name, s.run.FD, aside); err != nil {
				return fsops.PathError("set aside", name, err)
			}
			journal.Add(func() error { return fsops.PathError("put back", name, unix.Renameat(s.run.FD, aside, dir, name)) })
			err = layer.MakeWhiteout(dir, name)
		}
		if err != nil {
			return err
		}
		journal.Add(func() error { return fsops.PathError("remove the whiteout of", name, unix.Unlinkat(dir, name, 0)) })
	}
	return nil
}
