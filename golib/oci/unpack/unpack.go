// Package unpack flattens an image's layers into one directory. It runs as root of the store's user namespace.
//
// An archive chooses every name and link, so the kernel is never asked to follow one. Paths are resolved here,
// as they would be with the directory as the root.
package unpack

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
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
	root int
	// modified has the times of directories, which are set last since each new entry changes them.
	modified map[string]time.Time
	// written has what the present layer has made, and the directories above: its whiteouts spare those.
	written map[string]bool
	// omitted has the devices, which hard links may name.
	omitted map[string]bool
	entries int
	buffer  []byte
}

// New makes the directory.
func New(dir string) (*Tree, error) {
	root, err := fsops.MakeDir(unix.AT_FDCWD, dir)
	if err != nil {
		return nil, err
	}
	t := &Tree{root: root, modified: map[string]time.Time{}, omitted: map[string]bool{}, buffer: make([]byte, bufferSize)}
	if err := t.describeDir(root, ".", &impliedDir); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// Close leaves the files as they are.
func (t *Tree) Close() { fsops.Close(t.root) }

// Apply adds an uncompressed tar archive. What the archive is to blame for is an InvalidArgument.
func (t *Tree) Apply(stream io.Reader, kind Kind) error {
	t.written = map[string]bool{}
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

// Finish returns once all is on disk, and gives the bytes that it takes there.
func (t *Tree) Finish() (bytes int64, err error) {
	counted := map[uint64]bool{}
	finish := func(name string, stat *unix.Stat_t) error {
		if !counted[stat.Ino] {
			counted[stat.Ino] = true
			bytes += stat.Blocks * 512
		}
		syncs := t.entries <= fewFiles
		if fsops.IsDir(stat) || syncs && fsops.IsRegular(stat) {
			return t.settle(name, fsops.IsDir(stat), syncs)
		}
		return nil
	}
	stat, err := fsops.Stat(t.root, "")
	if err == nil {
		err = errors.Join(finish(".", &stat), fsops.Walk(t.root, finish))
	}
	if err == nil && t.entries > fewFiles {
		err = fsops.PathError("sync", ".", unix.Syncfs(t.root))
	}
	return bytes, err
}

func (t *Tree) settle(name string, isDir, syncs bool) error {
	fd, err := fsops.OpenBeneath(t.root, name, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer fsops.Close(fd)
	if isDir {
		modified := timespec(t.modified[name])
		err = fsops.SetOwnTimes(fd, modified, modified)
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
