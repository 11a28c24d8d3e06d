package unpack

import (
	"errors"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// whiteout hides what the earlier layers made. It may come before or after the entries of its own layer.
func (t *Tree) whiteout(name string) error {
	hidden, isWhiteout := strings.CutPrefix(path.Base(name), whiteoutPrefix)
	if !isWhiteout {
		return nil // aufs kept its own records under such a name
	}
	if hidden == "" || hidden == "." || hidden == ".." {
		return refuse("the whiteout names no file")
	}
	dir, err := t.resolve(path.Dir(name), toHide)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return nil
	} else if err != nil {
		return err
	}
	defer dir.close()
	if path.Base(name) == opaqueMarker {
		t.markWritten(dir.path)
		return t.hideContents(dir)
	}
	return t.hide(dir, hidden)
}

func (t *Tree) hide(dir directory, name string) error {
	if !t.written[dir.join(name)] {
		return remove(dir, name)
	}
	if stat, err := fsops.Stat(dir.fd, name); err != nil || !fsops.IsDir(&stat) {
		return unlessMissing(err)
	}
	return fsops.InDir(dir.fd, name, func(child int) error { return t.hideContents(directory{child, dir.join(name)}) })
}

func (t *Tree) hideContents(dir directory) error {
	if err := t.noteTime(dir); err != nil {
		return err
	}
	return fsops.Each(dir.fd, func(e *fsops.Entry) error { return t.hide(dir, e.Name) })
}

func (t *Tree) markWritten(name string) {
	for ; !t.written[name]; name = path.Dir(name) {
		t.written[name] = true
	}
}

func remove(dir directory, name string) error { return unlessMissing(fsops.RemoveAll(dir.fd, name)) }

func unlessMissing(err error) error {
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}
