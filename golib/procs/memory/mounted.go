package memory

import (
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

// A file of a mount may be a model's weights, so it is neither copied nor read. It is known by what statx shows.

// mountedKey is the key of such a file that is open or mapped shared.
type mountedKey fileKey

// mark tells a file of a mount from another at its path.
type mark struct {
	isSet    bool  `stored:"isSet"`
	size     int64 `stored:"size"`
	modified int64 `stored:"modified"`
	// These are set if the host may write to it, as it could while the processes ran. A private mapping would become a mix.
	inode uint64 `stored:"inode"`
	born  int64  `stored:"born"`
}

func readMark(fd int) mark {
	var stat unix.Statx_t
	if unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return mark{}
	}
	nanoseconds := func(t unix.StatxTimestamp) int64 { return t.Sec*1e9 + int64(t.Nsec) }
	return mark{true, int64(stat.Size), nanoseconds(stat.Mtime), stat.Ino, nanoseconds(stat.Btime)}
}

func (f *file) mark() mark {
	m := readMark(f.fd)
	if _, onlyOpen := f.shared.(mountedKey); !onlyOpen {
		m.inode, m.born = 0, 0
	}
	return m
}

// matches accepts a copy that has kept its time, as on another machine.
func (m mark) matches(fd int) bool {
	now := readMark(fd)
	return m.isSet && now.isSet && (now.size == m.size && now.modified == m.modified || m.inode != 0 && now.inode == m.inode && now.born == m.born)
}

// holdMounted gives nil unless a path leads to a regular file.
func holdMounted(tree Tree, path string) *file {
	fd, _, err := openMapped(tree, []string{path}, unix.O_PATH)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	stat, err := fsops.Stat(fd, "")
	if err != nil || !fsops.IsRegular(&stat) {
		return nil
	}
	path = strings.Clone(path)
	held, _ := share(mountedKey{stat.Dev, stat.Ino, path}, path, func() (int, error) {
		return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	})
	return held
}
