package native

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/engine/backend"
	"deltabox/golib/fault"
	"deltabox/golib/log"
)

// A sandbox has the mounts that it was made with, or that its source had. Saved files name theirs, but an archive's
// word opens nothing: each restore compares those names with what the sandbox has been granted.

// findMounts follows the links in the host paths now, so that no later change to one leads elsewhere.
func findMounts(wanted []api.Mount) (driver.Mounts, error) {
	mounts := driver.Mounts{}
	for _, mount := range wanted {
		source, err := backend.Absolute(mount.HostPath)
		if err == nil {
			source, err = filepath.EvalSymlinks(source)
		}
		if err == nil {
			err = unix.Access(source, unix.R_OK) // the helper's capabilities pass the modes of the user's own files
		}
		if errno := unix.Errno(0); errors.As(err, &errno) {
			return nil, fault.New(fault.OS, "mount %s on %s: %w", mount.HostPath, mount.Path, errno)
		} else if err != nil {
			return nil, fault.New(fault.InvalidArgument, "mount %q on %s: %w", mount.HostPath, mount.Path, err)
		}
		mounts[path.Clean(mount.Path)] = source
	}
	return mounts, nil
}

// mounts gives those that the checkpoint's files claim.
func (c *checkpoint) mounts(ctx context.Context) (driver.Mounts, error) {
	if known := c.claimed.Load(); known != nil {
		return *known, nil
	}
	files, err := c.Files(ctx)
	if err != nil {
		return nil, err
	}
	claimed := files.Mounts()
	c.claim(claimed)
	return claimed, nil
}

func (c *checkpoint) claim(mounts driver.Mounts) {
	c.sources.Store(identify(mounts))
	c.claimed.Store(&mounts)
}

// dropStaleSpare ends a spare that may have mounted what the host has since replaced or removed.
func (c *checkpoint) dropStaleSpare() {
	if claimed := c.claimed.Load(); claimed != nil && len(*claimed) > 0 {
		if now := identify(*claimed); c.sources.Swap(now) != now {
			c.backend.spares.Forget(c.Checkpoint)
		}
	}
}

func identify(mounts driver.Mounts) string {
	var all []byte
	for _, source := range slices.Sorted(maps.Values(mounts)) {
		var stat unix.Statx_t
		_ = unix.Statx(unix.AT_FDCWD, source, 0, unix.STATX_INO|unix.STATX_BTIME, &stat) // all zeros stands for a missing one
		all = fmt.Appendln(all, stat.Dev_major, stat.Dev_minor, stat.Ino, stat.Btime)
	}
	return string(all)
}

// mountsForFork gives those of the checkpoint's that have been granted. Its processes need them all.
func (c *checkpoint) mountsForFork(ctx context.Context, flags api.ForkFlags) (granted driver.Mounts, err error) {
	if flags&api.ForkFiles != 0 {
		if _, err := c.Files(ctx); err != nil {
			return nil, err
		}
	}
	claimed, err := c.mounts(ctx)
	if err == nil && len(claimed) > 0 && c.granted != nil {
		granted, err = c.granted()
	}
	if err != nil {
		return nil, err
	}
	if point, lacking := firstLacking(claimed, granted); lacking && flags&api.ForkFiles == 0 {
		return nil, fault.New(fault.HostUnsupported, "checkpoint %s came from an archive, which cannot open the host's %s to a sandbox: "+
			"make one with mounts={%q: %q} and roll that back to it, or pass processes=False to get its files alone",
			c.ID(), claimed[point], point, claimed[point])
	}
	return granted, nil
}

// firstLacking finds a mount with a host path that another set does not have there.
func firstLacking(mounts, in driver.Mounts) (point string, found bool) {
	for _, point := range slices.Sorted(maps.Keys(mounts)) {
		if mounts[point] != "" && mounts[point] != in[point] {
			return point, true
		}
	}
	return "", false
}

// checkRollback refuses a checkpoint whose processes ran with other mounts than the sandbox's own.
func checkRollback(claimed, own driver.Mounts) error {
	if len(claimed)+len(own) == 0 {
		return nil
	}
	if point, lacking := firstLacking(claimed, own); lacking {
		return fault.New(fault.InvalidArgument, "the checkpoint has the host's %s mounted on %s, and this sandbox has not: "+
			"roll back a sandbox that was made with the same mounts", claimed[point], point)
	}
	return checkPoints(claimed, own)
}

func checkPoints(claimed, own driver.Mounts) error {
	for _, point := range slices.Sorted(maps.Keys(own)) {
		if _, has := claimed[point]; !has && own[point] != "" {
			return fault.New(fault.InvalidArgument, "this sandbox has a mount on %s, and the checkpoint was taken without one: fork it instead", point)
		}
	}
	return nil
}

// mountsForFiles gives a checkpoint's files the sandbox's own mounts. The files must open whatever has become of the
// host, so a mount that the sandbox or the host lacks is left empty.
func mountsForFiles(ctx context.Context, claimed, own driver.Mounts) (driver.Mounts, error) {
	if err := checkPoints(claimed, own); err != nil {
		return nil, err
	}
	mounts := driver.Mounts{}
	for point, was := range claimed {
		if _, err := os.Stat(own[point]); err == nil {
			mounts[point] = own[point]
		} else if mounts[point] = ""; was != "" {
			log.Failure(ctx, "mount "+point, errors.New("the sandbox was not given its host path, or that has gone, so it is left empty"))
		}
	}
	return mounts, nil
}
