package copyout

import (
	"errors"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/layer"
	"deltabox/golib/sys/fsops"
)

// maxHeld is how much data a draft keeps in memory.
const maxHeld = 1 << 20

// Draft is a layer that has yet to be written. Reading the changes takes a fraction of the time that making files does.
type Draft struct {
	Weight int64
	// Whole says that it has all the data, and so can be written after the sandbox has gone on.
	Whole bool

	upper  int
	root   *entry
	held   int64
	linked map[uint64]string // the first path of each inode with several names
	found  func(path string, inode uint64) error
}

// entry is a name of a draft. One with no type is a whiteout, unless it is a link.
type entry struct {
	name       string
	linkTo     string // a path in the layer
	stat       unix.Stat_t
	attributes fsops.Attributes
	data       []byte // of a symbolic link, or of a regular file unless it is left in the upper directory
	opaque     bool
	children   []*entry
}

// Draft reads the changes. It tells found of each entry but the whiteouts. The path of the root is ".".
func (c *Changes) Draft(found func(path string, inode uint64) error) (*Draft, error) {
	d := &Draft{Whole: true, upper: c.FD, root: &entry{}, linked: map[uint64]string{}, found: found}
	if err := found(".", c.Manifest.inode); err != nil {
		return nil, err
	}
	return d, d.readDir(d.root, c.FD, "", c.Manifest, c.Last)
}

// dueNames has them in the order of the listing: where that is the order of creation, a half-read one then resumes as it is.
func dueNames(dir int, m *Manifest) (due []string, err error) {
	for name, child := range m.children {
		if child.due {
			due = append(due, name)
		}
	}
	if len(due) <= 1 {
		return due, nil
	}
	names, err := fsops.Names(dir)
	due = due[:0]
	for _, name := range names {
		if child := m.children[name]; child != nil && child.due {
			due = append(due, name)
		}
	}
	return due, err
}

func (d *Draft) readDir(e *entry, dir int, prefix string, m, last *Manifest) error {
	if m.fresh {
		last = &Manifest{}
	}
	names, err := dueNames(dir, m)
	for i := 0; i < len(names) && err == nil; i++ {
		child := &entry{name: names[i]}
		e.children = append(e.children, child)
		err = d.read(child, dir, prefix+child.name, m.children[child.name], last.children[child.name])
	}
	if err != nil {
		return err
	}
	for _, name := range gone(m, last) {
		e.children, d.Weight = append(e.children, &entry{name: name}), d.Weight+layer.EntryWeight
	}
	e.attributes, err = fsops.ReadAttributes(dir)
	return err
}

func (d *Draft) read(e *entry, dir int, path string, m, last *Manifest) (err error) {
	if m.whiteout {
		d.Weight += layer.EntryWeight
		return nil
	}
	if err := d.found(path, m.inode); err != nil {
		return err
	}
	if !m.isDir() && m.links > 1 {
		if e.linkTo = d.linked[m.inode]; e.linkTo != "" {
			return nil
		}
		d.linked[m.inode] = path
	}
	if e.stat, err = fsops.Stat(dir, e.name); err != nil {
		return err
	}
	d.Weight += layer.Weight(&e.stat)
	switch size := e.stat.Size; {
	case m.isDir():
		e.opaque = m.fresh && m.covers
		return fsops.InDir(dir, e.name, func(own int) error { return d.readDir(e, own, path+"/", m, last) })
	case fsops.IsSymlink(&e.stat):
		target, err := fsops.Readlink(dir, e.name)
		e.data = []byte(target)
		return err
	case !fsops.IsRegular(&e.stat):
		return nil
	case d.held+size > maxHeld || e.stat.Blocks*512 < size: // the second may have holes
		d.Whole = false
		return nil
	}
	return d.readFile(e, dir)
}

func (d *Draft) readFile(e *entry, dir int) error {
	fd, err := fsops.OpenRead(dir, e.name, 0)
	if err != nil {
		return err
	}
	defer fsops.Close(fd)
	e.data, d.held = make([]byte, e.stat.Size), d.held+e.stat.Size
	n, err := unix.Pread(fd, e.data, 0)
	if err != nil || n != len(e.data) {
		return fsops.PathError("read", e.name, errors.Join(err, unix.EIO))
	}
	e.attributes, err = fsops.ReadAttributes(fd)
	return err
}
