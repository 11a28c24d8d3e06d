// Package unpack applies an image's layers to a directory, which may lie on others. It runs as root of the store's user namespace.
//
// An archive chooses every name and link, so the kernel is never asked to follow one. Paths are resolved here,
// as they would be with the directory as the root.
package unpack

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/oci"
	"deltabox/golib/sys/fsops"
)

// Kind tells how an archive is read.
type Kind int

const (
	// Layer is a change to the layers before it, and may hold whiteouts.
	Layer Kind = iota
	// WholeRoot gives no name a meaning. Its times are cut to the seconds that its id covers.
	WholeRoot
)

const (
	bufferSize = 128 << 10
	// fewFiles is how many are synced one by one. For more, it is quicker to sync the whole file system.
	fewFiles = 64
)

// Tree is a root directory in the making. Paths in it are relative, hold no link, and are "." for the root.
type Tree struct {
	// root shows all the files, and own is the directory that holds the changes. They are one if nothing lies under it.
	root, own int
	work      string // an overlay's
	// modified has the times of directories, which are set last since each new entry changes them.
	modified map[string]time.Time
	// written has what the present layer has made, and the directories above: its whiteouts spare those.
	written map[string]bool
	// omitted has the devices, which hard links may name.
	omitted map[string]bool
	// linked has the names of the files that have several, once they have been looked for.
	linked  map[uint64][]string
	entries int
	buffer  []byte
}

// New makes the directory. Over lowers, the newest first, it becomes a layer as overlayfs reads them, since that is
// what writes it.
func New(dir string, lowers ...string) (*Tree, error) {
	own, err := fsops.MakeDir(unix.AT_FDCWD, dir)
	if err != nil {
		return nil, err
	}
	t := &Tree{root: own, own: own, modified: map[string]time.Time{}, omitted: map[string]bool{}, buffer: make([]byte, bufferSize)}
	if err = t.describeDir(own, ".", &impliedDir); err == nil && len(lowers) > 0 {
		t.work = dir + ".work"
		t.root, err = openOverlay(append([]string{dir}, lowers...), t.work)
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// openOverlay gives the root of a mount that lasts until that is closed.
func openOverlay(dirs []string, work string) (int, error) {
	err := os.Mkdir(work, 0o700)
	if err == nil {
		err = oci.Overlay(dirs, work)
	}
	if err != nil {
		return -1, err
	}
	defer func() { _ = unix.Unmount(dirs[0], unix.MNT_DETACH) }()
	root, err := fsops.OpenDir(unix.AT_FDCWD, dirs[0])
	// Where it cannot set up its work directory, overlayfs mounts read-only and reports success.
	if err == nil && errors.Is(unix.Faccessat(root, ".", unix.W_OK, 0), unix.EROFS) {
		err = fmt.Errorf("mount an overlay that can be written to: %w", unix.ENOSPC)
	}
	return root, err
}

func (t *Tree) isOverlay() bool { return t.root != t.own }

func (t *Tree) unmount() {
	if t.isOverlay() {
		fsops.Close(t.root)
		fsops.Discard(context.Background(), unix.AT_FDCWD, t.work)
		t.root = t.own
	}
}

// Close leaves the files as they are.
func (t *Tree) Close() {
	t.unmount()
	fsops.Close(t.own)
}

// Apply adds an uncompressed tar archive. What the archive is to blame for is an InvalidArgument.
func (t *Tree) Apply(stream io.Reader, kind Kind) error {
	t.written, t.linked = map[string]bool{}, nil
	archive := tar.NewReader(bufio.NewReaderSize(stream, bufferSize))
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return unreadable(err)
		}
		if err := t.apply(header, archive, kind); err != nil {
			return blame(header.Name, err)
		}
	}
}

func (t *Tree) apply(header *tar.Header, data io.Reader, kind Kind) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	name, err := Clean(header.Name)
	switch {
	case err != nil:
		return err
	case name == "." && header.Typeflag != tar.TypeDir:
		return refuse("the root must be a directory")
	case name == ".":
		return nil // often the private directory in which the archive was made
	case kind == WholeRoot:
		header.ModTime = time.Unix(header.ModTime.Unix(), 0)
	case strings.HasPrefix(name, whiteoutPrefix) || strings.Contains(name, "/"+whiteoutPrefix):
		return t.whiteout(name)
	}
	return t.add(name, header, data)
}

// Clean makes a name in an archive relative to the root.
func Clean(name string) (string, error) {
	clean := path.Clean(strings.TrimLeft(name, "/"))
	if clean == ".." || strings.HasPrefix(clean, "../") {
		return "", refuse("%q leads out of the root", name)
	}
	return clean, nil
}

// Finish returns once all is on disk, and gives the bytes that it takes there. Only Close may follow.
func (t *Tree) Finish() (bytes int64, err error) {
	t.unmount()
	syncs := t.entries <= fewFiles
	bytes, err = measure(t.own, func(name string, stat *unix.Stat_t) error {
		if fsops.IsDir(stat) || syncs && fsops.IsRegular(stat) {
			return t.settle(name, fsops.IsDir(stat), syncs)
		}
		return nil
	})
	if err == nil && !syncs {
		err = fsops.PathError("sync", ".", unix.Syncfs(t.own))
	}
	return bytes, err
}

// Size gives what Finish gave for a directory.
func Size(dir string) (bytes int64, err error) {
	err = fsops.InDir(unix.AT_FDCWD, dir, func(root int) (err error) {
		bytes, err = measure(root, func(string, *unix.Stat_t) error { return nil })
		return err
	})
	return bytes, err
}

func measure(root int, visit func(name string, stat *unix.Stat_t) error) (bytes int64, err error) {
	counted := map[uint64]bool{}
	count := func(name string, stat *unix.Stat_t) error {
		if !counted[stat.Ino] {
			counted[stat.Ino] = true
			bytes += stat.Blocks * 512
		}
		return visit(name, stat)
	}
	stat, err := fsops.Stat(root, "")
	if err == nil {
		err = errors.Join(count(".", &stat), fsops.Walk(root, count))
	}
	return bytes, err
}

// noteTime comes before a change to a directory, which may be a lower layer's and is to keep its time.
func (t *Tree) noteTime(dir directory) error {
	if _, known := t.modified[dir.path]; known {
		return nil
	}
	stat, err := fsops.Stat(dir.fd, "")
	t.modified[dir.path] = time.Unix(stat.Mtim.Unix())
	return err
}

func (t *Tree) settle(name string, isDir, syncs bool) error {
	fd, err := fsops.OpenBeneath(t.own, name, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer fsops.Close(fd)
	if modified, known := t.modified[name]; isDir && known {
		err = fsops.SetOwnTimes(fd, timespec(modified), timespec(modified))
	}
	if err == nil && syncs {
		err = fsops.PathError("sync", name, unix.Fsync(fd))
	}
	return err
}

func refuse(format string, args ...any) error {
	return fault.New(fault.InvalidArgument, format, args...)
}

func unreadable(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return refuse("the archive is cut short")
	}
	return refuse("the archive is damaged: %v", err)
}

func blame(name string, err error) error {
	for _, errno := range []unix.Errno{unix.ENAMETOOLONG, unix.ENOTDIR, unix.ELOOP} {
		if errors.Is(err, errno) {
			return refuse("unpack %q: %v", name, errno)
		}
	}
	return fmt.Errorf("unpack %q: %w", name, err)
}
