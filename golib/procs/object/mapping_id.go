package object

import (
	"cmp"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
)

// mapsID is how /proc/PID/maps names a file. It cannot be compared with what stat says: before Linux 6.8,
// it is that of the file beneath the overlay, and on btrfs its device is not the subvolume's.
type mapsID struct{ device, inode uint64 }

func (m *sharedMapping) id() mapsID { return mapsID{m.Device, m.Inode} }

// mapsIDOf finds a regular file's by mapping it.
func mapsIDOf(file int) (mapsID, error) {
	fd, err := reopenQuietly(file)
	if err != nil {
		return mapsID{}, err
	}
	defer unix.Close(fd)
	address, err := unix.MmapPtr(fd, 0, nil, pageSize, unix.PROT_NONE, unix.MAP_PRIVATE)
	if err != nil {
		return mapsID{}, fmt.Errorf("map a file: %w", err)
	}
	defer func() { _ = unix.MunmapPtr(address, pageSize) }()
	maps, err := procfs.ReadMaps(self)
	for _, m := range maps {
		if m.Start == int(uintptr(address)) {
			return mapsID{m.Device, m.Inode}, nil
		}
	}
	return mapsID{}, fmt.Errorf("find a new mapping: %w", cmp.Or[error](err, unix.ENOENT))
}

// isOnSomeMount is false of the kernel's own files, such as huge pages.
func (id mapsID) isOnSomeMount(tree Tree) bool {
	var root unix.Stat_t
	if unix.Fstat(tree.Root(), &root) == nil && root.Dev == id.device {
		return true
	}
	mounts, _ := procfs.Read(self, "mountinfo")
	return strings.Contains(mounts, fmt.Sprintf(" %d:%d /", unix.Major(id.device), unix.Minor(id.device)))
}
