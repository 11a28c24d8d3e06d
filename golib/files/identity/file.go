package identity

import (
	"io/fs"

	"golang.org/x/sys/unix"
)

// Identity is what a file shows of itself that no copy of it would. It is stored with checkpoints.
type Identity struct {
	Number  uint64 `stored:"Number"`
	Changed int64  `stored:"Changed"`
	Born    int64  `stored:"Born"` // nanoseconds since the epoch
}

// File is what the kernel says of a file.
type File struct {
	Device, Inode           uint64
	Changed, Modified, Born int64
	Type                    uint32 // of S_IFMT
	Links                   int
	Size, Blocks            int64
}

// IsDir reports a directory.
func (f File) IsDir() bool { return f.Type == unix.S_IFDIR }

// Stat describes an entry of a directory, or the descriptor itself if name is empty. It follows no last link.
func Stat(dir int, name string) (File, error) {
	var s unix.Statx_t
	if err := unix.Statx(dir, name, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &s); err != nil {
		return File{}, &fs.PathError{Op: "stat", Path: name, Err: err}
	}
	nanoseconds := func(t unix.StatxTimestamp) int64 { return t.Sec*1e9 + int64(t.Nsec) }
	return File{
		Device: unix.Mkdev(s.Dev_major, s.Dev_minor), Inode: s.Ino,
		Changed: nanoseconds(s.Ctime), Modified: nanoseconds(s.Mtime), Born: nanoseconds(s.Btime),
		Type: uint32(s.Mode) & unix.S_IFMT, Links: int(s.Nlink), Size: int64(s.Size), Blocks: int64(s.Blocks),
	}, nil
}

// Intent is what a call is about to do to a file. The numbers are those of the shim.
type Intent int

// The intents.
const (
	ToWrite Intent = iota // open it for writing, which changes nothing yet
	ToTruncate
	ToChange // its attributes
	ToMove
	ToRemove
	ToMoveDir
	ToFinish   // the change is made, and the helper had asked to be told
	ToBackdate // a listing has changed the directory's time
	ToLink
	ToUncache // the second step of ToLink, if the helper asks for one

	// The helper makes these changes itself, since they involve an emulated owner.

	ToChown
	ToChmod
	ToClaim    // the file has just been made
	ToGiveBack // new times have erased its owner
)

// Outdated is a file of a lower layer that has been copied up while something held it. Overlayfs leaves a mapping on
// the original, and so any that an older descriptor makes later. Under another name, it leaves descriptors there too.
type Outdated struct {
	File
	Paths []string // absolute; they all lead to the copy
}
