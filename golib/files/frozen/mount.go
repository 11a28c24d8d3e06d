package frozen

import (
	"fmt"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// mountID tells a mount from others at its path: in another namespace, or while its disk is away.
// The kernel's own ids do not outlast a namespace.
type mountID string

const volatileMark = "v"

// mountOf gives that of a file, or of the nearest directory above it that exists.
func mountOf(file string) mountID {
	var top unix.Statx_t
	for unix.Statx(unix.AT_FDCWD, file, 0, unix.STATX_INO, &top) != nil || top.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0 {
		if file == path.Dir(file) {
			break
		}
		file = path.Dir(file)
	}
	var disk unix.Statfs_t
	_ = unix.Statfs(file, &disk)
	id := fmt.Sprintf("%x-%x-%x", uint32(disk.Fsid.Val[0]), uint32(disk.Fsid.Val[1]), top.Ino)
	if disk.Type == unix.TMPFS_MAGIC || disk.Type == unix.OVERLAYFS_SUPER_MAGIC {
		id = volatileMark + id
	}
	return mountID(id)
}

// isVolatile reports one that is likely to end with its boot or its container.
func (m mountID) isVolatile() bool { return strings.HasPrefix(string(m), volatileMark) }
