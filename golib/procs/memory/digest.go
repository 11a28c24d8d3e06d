package memory

import (
	"crypto/sha256"
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/copyout"
	"deltabox/golib/sys/fsops"
)

type digest [sha256.Size]byte

// version is all that shows a change of a file. Without the device, a file is one with itself seen through any overlay.
type version struct {
	inode             uint64
	size              int64
	modified, changed unix.Timespec
}

func versionOf(stat *unix.Stat_t) version { return version{stat.Ino, stat.Size, stat.Mtim, stat.Ctim} }

// looksSame leaves the inode numbers out, which an overlay of several file systems changes.
func looksSame(a, b *unix.Stat_t) bool {
	return a.Size == b.Size && a.Mtim == b.Mtim && a.Ctim == b.Ctim
}

// digests remembers the digest of each version.
var digests sync.Map

// digestOf takes any descriptor of a regular file that can be read.
func digestOf(fd int) (sum digest, stat unix.Stat_t, err error) {
	if stat, err = fsops.Stat(fd, ""); err != nil || !fsops.IsRegular(&stat) {
		return sum, stat, errors.Join(err, unix.EINVAL)
	}
	if known, is := digests.Load(versionOf(&stat)); is {
		sum, _ = known.(digest)
		return sum, stat, nil
	}
	settled := !copyout.StampOf(&stat).IsRecent()
	if sum, err = readDigest(fd); errors.Is(err, unix.EBADF) { // O_PATH
		if fd, err = reopen(fd); err == nil {
			defer unix.Close(fd)
			sum, err = readDigest(fd)
		}
	}
	if err == nil && settled {
		digests.Store(versionOf(&stat), sum)
	}
	return sum, stat, err
}

func readDigest(fd int) (digest, error) {
	chunk, _ := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(chunk)
	hash := sha256.New()
	for offset := int64(0); ; {
		n, err := unix.Pread(fd, chunk[:], offset)
		if n <= 0 {
			return digest(hash.Sum(nil)), err
		}
		hash.Write(chunk[:n])
		offset += int64(n)
	}
}

func hasDigest(fd int, wanted digest) bool {
	sum, _, err := digestOf(fd)
	return err == nil && sum == wanted
}

func reopen(fd int) (int, error) {
	return unix.Open(fsops.ProcPath(fd), unix.O_RDONLY|unix.O_CLOEXEC, 0)
}
