package copyout

import (
	"deltabox/golib/files/layer"
	"deltabox/golib/sys/fsops"
)

// Write fills an empty directory with the layer that holds the changes, and gives its weight.
func (c *Changes) Write(into int) (int64, error) {
	w := writer{root: into, linked: map[uint64]string{}}
	err := w.writeDir(fsops.Top(c.FD, "."), c.FD, into, c.Manifest, c.Last)
	return w.weight, err
}

type writer struct {
	root   int
	weight int64
	linked map[uint64]string // where each inode with several names was first copied to
}

func (w *writer) writeDir(e *fsops.Entry, from, into int, m, last *Manifest) error {
	if m.fresh {
		last = &Manifest{}
	}
	// In the order of the listing: where that is the order of creation, a half-read one then resumes as it is.
	err := e.DescendIn(from, func(e *fsops.Entry) error {
		if child := m.children[e.Name]; child != nil && child.due {
			return w.writeEntry(e, into, child, last.children[e.Name])
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, name := range gone(m, last) {
		if err := w.hide(into, name); err != nil {
			return err
		}
	}
	attributes, err := fsops.ReadAttributes(from)
	if err != nil {
		return err
	}
	return attributes.Apply(into)
}

func (w *writer) hide(into int, name string) error {
	w.weight += layer.EntryWeight
	return layer.MakeWhiteout(into, name)
}

func (w *writer) writeEntry(e *fsops.Entry, into int, m, last *Manifest) error {
	from, name := e.Dir, e.Name
	if m.whiteout {
		return w.hide(into, name)
	}
	if !m.isDir() && m.links > 1 {
		if first, copied := w.linked[m.inode]; copied {
			return layer.Link(w.root, first, into, name)
		}
		w.linked[m.inode] = e.Path()
	}
	stat, err := e.Stat()
	if err != nil {
		return err
	}
	w.weight += layer.Weight(&stat)
	switch {
	case fsops.IsRegular(&stat):
		return layer.CopyFile(from, name, into, stat.Size)
	case !m.isDir():
		return fsops.CopySpecial(from, name, into, name, &stat)
	}
	made, err := fsops.MakeDir(into, name)
	if err != nil {
		return err
	}
	defer fsops.Close(made)
	if m.fresh && m.covers {
		if err := layer.MakeOpaque(made); err != nil {
			return err
		}
	}
	return fsops.InDir(from, name, func(dir int) error { return w.writeDir(e, dir, made, m, last) })
}
