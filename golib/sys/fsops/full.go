package fsops

import (
	"errors"

	"golang.org/x/sys/unix"
)

// IsFull reports an error that comes of a disk, or a user's quota on it, having no blocks or no inodes left.
func IsFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }
