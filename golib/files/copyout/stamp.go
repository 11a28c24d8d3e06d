package copyout

import (
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

// Stamp is what stat shows of a change.
type Stamp struct {
	inode, links      uint64
	mode, uid, gid    uint32
	size              int64
	modified, changed unix.Timespec
}

// StampOf takes a file's stamp.
func StampOf(stat *unix.Stat_t) Stamp {
	return Stamp{stat.Ino, stat.Nlink, stat.Mode, stat.Uid, stat.Gid, stat.Size, stat.Mtim, stat.Ctim}
}

// IsRecent reports that another change could leave the stamp as it is: times move by the tick, or by the second.
func (s Stamp) IsRecent() bool { return s.isSince(clock(unix.CLOCK_REALTIME_COARSE)) }

// clock gives zero after a failure, which makes every stamp recent.
func clock(id int32) (now unix.Timespec) {
	_ = unix.ClockGettime(id, &now)
	return now
}

func (s Stamp) isSince(then unix.Timespec) bool {
	return s.changed.Nano() >= then.Nano() || s.changed.Nsec == 0 && s.changed.Sec == then.Sec
}

func (s Stamp) is(fileType uint32) bool { return s.mode&unix.S_IFMT == fileType }

// Times is how far a file system's stamps can be trusted.
type Times struct {
	// Fine says that the first change after a stat always gets a new time, as it does from Linux 6.13.
	Fine bool
	// Untimed is true of tmpfs, where a page that was first read through a mapping is then written with no fault.
	Untimed bool
}

// ProbeTimes takes a new file that is open for writing.
func ProbeTimes(fd int) Times {
	var system unix.Statfs_t
	if unix.Fstatfs(fd, &system) != nil {
		return Times{Untimed: true}
	}
	times := Times{Untimed: system.Type == unix.TMPFS_MAGIC}
	if !slices.Contains([]int64{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC}, system.Type) {
		return times
	}
	// A coarse time is never later than the start of the write, unless the clock ticks meanwhile.
	const proofs, tries = 8, 64
	for try, row := 0, 0; try < tries && !times.Fine; try++ {
		tick, begun := clock(unix.CLOCK_REALTIME_COARSE), clock(unix.CLOCK_REALTIME)
		_, errWrite := unix.Pwrite(fd, []byte{0}, 0)
		stat, errStat := fsops.Stat(fd, "")
		if row++; errWrite != nil || errStat != nil || stat.Ctim.Nano() < begun.Nano() || tick != clock(unix.CLOCK_REALTIME_COARSE) {
			row = 0
		}
		times.Fine = row == proofs
	}
	return times
}

// Doubts reports that a regular file can change from now on, and keep a stamp that has just been taken.
// mapped says that a process has it mapped for writing: a page that is dirty already changes unseen.
func (t Times) Doubts(stamp Stamp, mapped bool) bool {
	return mapped || t.Untimed || !t.Fine && stamp.IsRecent()
}
