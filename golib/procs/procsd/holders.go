package procsd

import (
	"strconv"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/identity"
	"deltabox/golib/procs/tree"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/procfs"
)

// Holds reports whether a process, which may be running, has a file open or mapped shared. It may say so wrongly.
// It reads the generation's own /proc, which lists the processes without a walk of their threads.
func (g *generation) Holds(root int, file identity.File) bool {
	proc, err := fsops.OpenBeneath(root, "proc", unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return true
	}
	defer unix.Close(proc)
	// One that was forked meanwhile may have what its parent has closed.
	const rounds = 3
	seen := map[string]bool{strconv.Itoa(tree.InitPID): true}
	for round, before := 0, 0; round < rounds && len(seen) > before; round++ {
		before = len(seen)
		names, err := fsops.Names(proc)
		if err != nil {
			return true
		}
		for _, name := range names {
			if seen[name] || name[0] < '1' || name[0] > '9' {
				continue
			}
			if seen[name] = true; hasOpen(proc, name, file) || mapsShared(proc, name, file) {
				return true
			}
		}
	}
	return false
}

func hasOpen(proc int, pid string, file identity.File) bool {
	dir, err := unix.Openat(proc, pid+"/fd", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false // it has ended
	}
	defer unix.Close(dir)
	fds, _ := fsops.Names(dir)
	for _, fd := range fds {
		var stat unix.Stat_t
		if unix.Fstatat(dir, fd, &stat, 0) != nil || stat.Dev != file.Device || stat.Ino != file.Inode {
			continue
		}
		// The link of an O_PATH descriptor, such as the shim's own, has no permission to read or to write.
		if unix.Fstatat(dir, fd, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || stat.Mode&(unix.S_IRUSR|unix.S_IWUSR) != 0 {
			return true
		}
	}
	return false
}

func mapsShared(proc int, pid string, file identity.File) (maps bool) {
	fd, err := unix.Openat(proc, pid+"/maps", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false // it has ended
	}
	defer unix.Close(fd)
	// Only some of the kernel's numbers have the high bits that xino adds.
	procfs.SharedInodes(fd, func(inode uint64) { maps = maps || uint32(inode) == uint32(file.Inode) })
	return maps
}
