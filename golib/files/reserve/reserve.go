// Package reserve keeps back a little of the store's disk, since even the calls that free space need some.
package reserve

import (
	"context"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

const (
	name = "reserve.d"
	// It is made of files, for their inodes. The first few have blocks too.
	files, largeFiles, largeSize = 96, 8, 256 << 10
	retryDelay                   = time.Second
)

// Amount is some of a disk.
type Amount struct{ Bytes, Inodes int64 }

// Size is that of a whole reserve. A mount takes less than half of it, apart from the files that it copies.
var Size = Amount{largeFiles * largeSize, files}

// Covers reports that a is at least b in both respects.
func (a Amount) Covers(b Amount) bool { return a.Bytes >= b.Bytes && a.Inodes >= b.Inodes }

// Plus adds.
func (a Amount) Plus(b Amount) Amount { return Amount{a.Bytes + b.Bytes, a.Inodes + b.Inodes} }

// Free is what a user may still take of the disk that a path is on. One that cannot say, or counts no inodes, has plenty.
func Free(path string) Amount {
	const plenty = 1 << 60
	free := Amount{plenty, plenty}
	var stat unix.Statfs_t
	_ = unix.Statfs(path, &stat)
	if stat.Blocks > 0 {
		free.Bytes = int64(stat.Bavail) * stat.Bsize
	}
	if stat.Files > 0 {
		free.Inodes = int64(min(stat.Ffree, plenty))
	}
	return free
}

// Reserve is safe for concurrent use.
type Reserve struct {
	run       int
	largeSize int64

	mu          sync.Mutex // guards the rest
	made, users int
	retry       *time.Timer
}

// New borrows the run directory. The reserve is empty until Fill, and never more than a sixteenth of the disk's blocks.
func New(run int) *Reserve {
	var disk unix.Statfs_t
	_ = unix.Fstatfs(run, &disk)
	return &Reserve{run: run, largeSize: min(largeSize, int64(disk.Blocks)*disk.Bsize/16/largeFiles)}
}

// Fill takes what the reserve lacks, unless that is in use. On a full disk it goes on trying in the background.
func (r *Reserve) Fill() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.retry != nil {
		r.retry.Stop()
	}
	if r.users > 0 {
		return
	}
	_ = unix.Mkdirat(r.run, name, 0o700) // the first file tells
	for ; r.made < files; r.made++ {
		if !r.add() {
			r.retry = time.AfterFunc(retryDelay, r.Fill)
			return
		}
	}
}

// add reports false if there is no room. Where blocks cannot be set aside, as on ZFS, the file stays empty.
func (r *Reserve) add() bool {
	fd, err := unix.Openat(r.run, name+"/"+strconv.Itoa(r.made), unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o600)
	if err == nil && r.made < largeFiles {
		err = unix.Fallocate(fd, 0, 0, r.largeSize)
	}
	fsops.Close(fd)
	return !fsops.IsFull(err)
}

// Use frees the reserve, until Done.
func (r *Reserve) Use() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.users, r.made = r.users+1, 0
	fsops.Discard(context.Background(), r.run, name)
}

// Done ends a Use.
func (r *Reserve) Done() {
	r.mu.Lock()
	r.users--
	r.mu.Unlock()
	r.Fill()
}

// Close ends its use of the run directory.
func (r *Reserve) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.users++
}
