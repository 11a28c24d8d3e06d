// Package mountfd makes and moves mounts by descriptor.
package mountfd

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

// Sets of mount attributes.
const (
	Plain = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	Inert = Plain | unix.MOUNT_ATTR_NOEXEC
)

// New makes a detached mount of a new file system. options are keys and values in turn.
func New(kind string, attributes int, options ...string) (int, error) {
	context, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, fmt.Errorf("mount %s: %w", kind, err)
	}
	defer fsops.Close(context)
	for ; len(options) > 1; options = options[2:] {
		if err := unix.FsconfigSetString(context, options[0], options[1]); err != nil {
			return -1, fmt.Errorf("mount %s with %s: %w", kind, options[0], err)
		}
	}
	return Finish(context, kind, attributes)
}

// Finish mounts what fsopen began. The kernel allows proc and sysfs only if the calling thread's
// mount namespace shows a whole one already.
func Finish(context int, kind string, attributes int) (int, error) {
	_ = unix.FsconfigSetString(context, "source", kind) // only a name for the mount table
	if err := unix.FsconfigCreate(context); err != nil && !errors.Is(err, unix.EBUSY) {
		return -1, fmt.Errorf("mount %s: %w", kind, err)
	}
	var err error
	// They must also treat access times as that one does.
	for _, times := range []int{
		unix.MOUNT_ATTR_RELATIME, unix.MOUNT_ATTR_NOATIME, unix.MOUNT_ATTR_STRICTATIME,
		unix.MOUNT_ATTR_NODIRATIME, unix.MOUNT_ATTR_NOATIME | unix.MOUNT_ATTR_NODIRATIME,
	} {
		var mount int
		if mount, err = unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, attributes|times); err == nil {
			return mount, nil
		}
	}
	return -1, fmt.Errorf("mount %s: %w", kind, err)
}

// Bind makes a detached bind mount of a path in the calling thread's mount namespace.
func Bind(dir int, path string) (int, error) { return bind(dir, path, 0) }

func bind(dir int, path string, flags uint) (int, error) {
	mount, err := unix.OpenTree(dir, path, flags|unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	return mount, fsops.PathError("bind", path, err)
}

// BindReadOnly is Bind with the mounts beneath, all read-only and cut off from the host's later mounts.
func BindReadOnly(dir int, path string, attributes uint64) (int, error) {
	mount, err := bind(dir, path, unix.AT_RECURSIVE)
	if err != nil {
		return -1, err
	}
	change := unix.MountAttr{Attr_set: attributes | unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_PRIVATE}
	if err := unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &change); err != nil {
		fsops.Close(mount)
		return -1, fsops.PathError("bind read-only", path, err)
	}
	return mount, nil
}

// Move attaches a mount, or moves an attached one. An empty path means on top of dir.
func Move(mount, dir int, path string) error {
	err := unix.MoveMount(mount, "", dir, path, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
	return fsops.PathError("mount on", "/"+path, err)
}

// Detach unmounts a mount and all beneath it, lazily. It changes the calling thread's working directory.
func Detach(mount int) error {
	if err := unix.Fchdir(mount); err != nil {
		return fmt.Errorf("unmount: %w", err)
	}
	return fsops.PathError("unmount", ".", unix.Unmount(".", unix.MNT_DETACH))
}

// SetReadOnly changes a mount, or with AT_RECURSIVE all beneath it too or none.
// EBUSY means that a file is open for writing.
func SetReadOnly(mount int, flags uint) error {
	return unix.MountSetattr(mount, "", flags|unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}

// ID gives the number of the mount that a descriptor is on.
func ID(fd int) (uint64, error) {
	var stat unix.Statx_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_MNT_ID, &stat)
	return stat.Mnt_id, fsops.PathError("identify the mount of", ".", err)
}

// Shrink drops the cached names of a file system that nothing holds, as any remount does.
func Shrink(root int) error {
	context, err := unix.Fspick(root, "", unix.FSPICK_EMPTY_PATH|unix.FSPICK_CLOEXEC)
	if err == nil {
		defer unix.Close(context)
		err = unix.FsconfigReconfigure(context)
	}
	if err != nil {
		return fmt.Errorf("remount: %w", err)
	}
	return nil
}
