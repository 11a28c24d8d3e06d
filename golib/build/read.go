package build

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/files/layer"
	"deltabox/golib/oci/unpack"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
)

// selection is a file of a tree, or a directory with some of what it holds.
type selection struct {
	real string
	name string // what a file is called once it is copied into a directory
	// These match paths from the directory. If only is nil, it takes everything.
	only, excluded *patterns

	// isLayer says that the directory has overlayfs's marks, which become whiteouts.
	isLayer bool
	// omit, unless it is nil, leaves out more. What it finds needless is taken only for the sake of its contents.
	omit func(name string) (omitted, needless bool)
}

// entry is as in an archive. The first of a selection is its top, under the selection's name. The others have their
// paths from there.
type entry struct {
	*tar.Header
	data  io.Reader
	isTop bool
	// isImplied marks a directory that is only there for what it holds.
	isImplied bool
}

type visitor func(entry) error

// contents passes over the top.
func contents(put func(*tar.Header, io.Reader) error) visitor {
	return func(e entry) error {
		if e.isTop {
			return nil
		}
		return put(e.Header, e.data)
	}
}

// walk is one reading of a selection. Equal files give equal entries, in the same order.
type walk struct {
	*tree
	selection
	visit visitor
	// waiting has the directories above that are not wanted for themselves.
	waiting []entry
	// linked has the first name of each file that has several, by device and inode.
	linked map[[2]uint64]string
}

func (t *tree) read(what selection, visit visitor) error {
	w := &walk{tree: t, selection: what, visit: visit, linked: map[[2]uint64]string{}}
	return t.inParent(what.real, func(dir int, name string) error { return w.take(dir, name, ".") })
}

// judge tells whether a path is wanted, and whether anything under it may be.
func (w *walk) judge(name string) (wanted, enter bool) {
	if name == "." {
		return true, true
	}
	wanted, enter = true, true
	if real := path.Join(w.real, name); w.ignored.match(real) {
		wanted, enter = false, w.ignored.reachInto(real, true)
	}
	if w.excluded.match(name) {
		wanted, enter = false, enter && w.excluded.reachInto(name, true)
	}
	if w.only != nil && !w.only.match(name) {
		wanted, enter = false, enter && w.only.reachInto(name, false)
	}
	if w.omit != nil {
		omitted, needless := w.omit(name)
		wanted, enter = wanted && !omitted && !needless, enter && !omitted
	}
	return wanted, enter
}

// take reads what a directory has under a base name, and the selection under a name.
func (w *walk) take(dir int, base, name string) error {
	wanted, enter := w.judge(name)
	if !enter || w.isStores(dir, base) {
		return w.ctx.Err()
	}
	stat, err := fsops.Stat(dir, base)
	if err != nil {
		return w.lost(name, err)
	} else if !wanted && !fsops.IsDir(&stat) {
		return nil
	}
	e := entry{Header: w.describe(dir, base, name, stat), isTop: name == ".", isImplied: !wanted}
	switch inode := [2]uint64{stat.Dev, stat.Ino}; {
	case e.Typeflag == 0 && w.isLayer: // a whiteout, or a socket, which is dropped and may have replaced something
		return w.emit(entry{Header: unpack.Whiteout(name)})
	case e.Typeflag == 0:
		return nil
	case w.linked[inode] != "":
		e.Typeflag, e.Linkname, e.Size = tar.TypeLink, w.linked[inode], 0
	case stat.Nlink > 1 && !fsops.IsDir(&stat):
		w.linked[inode] = name
	}
	if err := unpack.CheckName(name); err != nil {
		return err
	}
	switch e.Typeflag {
	case tar.TypeReg, tar.TypeDir:
		return w.takeOpened(dir, base, name, e)
	case tar.TypeSymlink:
		if e.Linkname, err = fsops.Readlink(dir, base); err != nil {
			return w.lost(name, err)
		}
	}
	return w.emit(e)
}

// describe gives no type to a device or a socket. The context's files belong to root, whoever has them on the host.
func (w *walk) describe(dir int, base, name string, stat unix.Stat_t) *tar.Header {
	if w.isContext() {
		stat.Uid, stat.Gid = 0, 0
	} else {
		ids.Show(dir, base, &stat)
	}
	header := &tar.Header{
		Name: name, Mode: int64(stat.Mode & 0o7777), Uid: int(stat.Uid), Gid: int(stat.Gid), ModTime: time.Unix(stat.Mtim.Unix()), Format: tar.FormatPAX,
	}
	if name == "." {
		header.Name = w.selection.name
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		header.Typeflag, header.Size = tar.TypeReg, stat.Size
	case unix.S_IFDIR:
		header.Typeflag = tar.TypeDir
	case unix.S_IFLNK:
		header.Typeflag = tar.TypeSymlink
	case unix.S_IFIFO:
		header.Typeflag = tar.TypeFifo
	}
	return header
}

func (w *walk) takeOpened(dir int, base, name string, e entry) error {
	fd, err := fsops.OpenRead(dir, base, 0)
	if errors.Is(err, unix.EACCES) && e.isImplied {
		return nil
	} else if err != nil {
		return w.lost(name, err)
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	extended, err := fsops.ReadExtended(fd, unpack.KeepsAttribute)
	if err != nil {
		return w.lost(name, err)
	}
	e.PAXRecords = map[string]string{}
	for attribute, value := range extended {
		e.PAXRecords[unpack.AttributeRecord+attribute] = value
	}
	if e.Typeflag == tar.TypeDir {
		return w.takeDir(fd, name, e)
	}
	data := &exactly{ctx: w.ctx, from: file, left: e.Size}
	e.data = data
	err = w.emit(e)
	return cmp.Or(data.failure, err) // unpacking would blame an archive
}

func (w *walk) takeDir(dir int, name string, e entry) (err error) {
	if e.isImplied {
		w.waiting = append(w.waiting, e)
		defer func() { w.waiting = w.waiting[:max(len(w.waiting)-1, 0)] }()
	} else if err = w.emit(e); err == nil && w.isLayer && !e.isTop && layer.IsOpaque(dir) {
		err = w.emit(entry{Header: unpack.Opaque(name)})
	}
	if err != nil {
		return err
	}
	children, err := fsops.Names(dir)
	if err != nil {
		return w.lost(name, err)
	}
	slices.Sort(children)
	for _, child := range children {
		if err := w.take(dir, child, path.Join(name, child)); err != nil {
			return err
		}
	}
	return nil
}

func (w *walk) emit(last entry) error {
	all := append(w.waiting, last)
	w.waiting = nil
	for _, e := range all {
		if err := w.visit(e); err != nil {
			return err
		}
	}
	return w.ctx.Err()
}

var errChanged = fault.New(fault.Conflict, "a file changed while it was being copied: build again")

func (w *walk) lost(name string, err error) error {
	if errors.Is(err, unix.ENOENT) {
		return errChanged
	}
	return w.failure(path.Join(w.real, name), err)
}

// exactly reads as much of a file as its stat has promised.
type exactly struct {
	ctx     context.Context
	from    io.Reader
	left    int64
	failure error
}

func (e *exactly) Read(into []byte) (int, error) {
	if err := e.ctx.Err(); err != nil {
		return 0, err
	} else if e.left == 0 {
		return 0, io.EOF
	}
	n, err := e.from.Read(into[:min(int64(len(into)), e.left)])
	if e.left -= int64(n); errors.Is(err, io.EOF) && e.left > 0 {
		err = errChanged
	}
	if !errors.Is(err, io.EOF) {
		e.failure = err
	}
	return n, err
}
