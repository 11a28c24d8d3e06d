package source

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

// kernelDirs are where a root that is in use as a chroot has the host's file systems mounted.
var kernelDirs = []string{"dev", "proc", "run", "sys"}

// entry is something in a directory on the host.
type entry struct {
	dir        int
	name, path string // path is relative to the top
	stat       unix.Stat_t
}

// walk visits all under a directory, in the order of names, and follows no link.
func walk(top string, visit func(*entry) error) error {
	fd, err := fsops.OpenDir(unix.AT_FDCWD, top)
	if err != nil {
		return unreadable(top, err)
	}
	defer fsops.Close(fd)
	stat, err := fsops.Stat(fd, "")
	if err != nil {
		return unreadable(top, err)
	}
	var all fsops.Visit
	all = func(found *fsops.Entry) (err error) {
		e := &entry{dir: found.Dir, name: found.Name, path: found.Path()}
		if e.stat, err = found.Stat(); err != nil {
			return err
		}
		if fsops.IsDir(&e.stat) && e.stat.Dev != stat.Dev && slices.Contains(kernelDirs, e.path) {
			e.stat = unix.Stat_t{Mode: unix.S_IFDIR | 0o755}
			return visit(e)
		}
		if err := visit(e); err != nil || !fsops.IsDir(&e.stat) {
			return err
		}
		return found.Descend(all)
	}
	explain := func(e *fsops.Entry, err error) error { return lost(top, e.Path(), err) }
	return fsops.WalkOptions{Sorted: true, Explain: explain}.Top(fd, ".").DescendIn(fd, all)
}

// lost explains the failure to read something that has just been listed.
func lost(top, path string, err error) error {
	if errors.Is(err, unix.ENOENT) {
		return errChanged
	}
	return unreadable(filepath.Join(top, path), err)
}

// Fingerprint changes whenever a file or a tree does, and reads no data. It is empty while the last change
// is so recent that the next could get the same time.
func Fingerprint(path string) (string, error) {
	start := time.Now()
	sum, settled := sha256.New(), true
	var record []byte
	note := func(e *entry) error {
		s := &e.stat
		record = append(append(record[:0], e.path...), 0)
		for _, fact := range [...]int64{int64(s.Dev), int64(s.Ino), int64(s.Mode), int64(s.Uid), int64(s.Gid), s.Size, s.Mtim.Nano(), s.Ctim.Nano()} {
			record = binary.AppendVarint(record, fact)
		}
		sum.Write(record)
		settled = settled && start.Sub(time.Unix(s.Ctim.Unix())) > granularity(s.Ctim)
		return nil
	}
	stat, err := fsops.Stat(unix.AT_FDCWD, path)
	if err != nil {
		return "", unreadable(path, err)
	}
	if err = note(&entry{stat: stat}); fsops.IsDir(&stat) {
		if files := directory(path); !isRoot(files) && !files.has("index.json") && !files.has("manifest.json") {
			return "", nil // it is about to be refused, and may be huge
		}
		err = walk(path, note)
	}
	if err != nil || !settled {
		return "", err
	}
	return digestOf(sum).String(), nil
}

// granularity is a few ticks of the kernel's clock, or more on a file system that keeps only seconds.
func granularity(changed unix.Timespec) time.Duration {
	if changed.Nsec == 0 {
		return 2 * time.Second
	}
	return 20 * time.Millisecond
}
