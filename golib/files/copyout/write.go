package copyout

import (
	"deltabox/golib/files/layer"
	"deltabox/golib/sys/fsops"
)

// Write fills an empty directory with the layer that holds the changes, and gives its weight.
func (c *Changes) Write(into int) (int64, error) {
	w := writer{root: into, linked: map[uint64]string{}}
	err := w.writeDir(c.FD, into, "", c.Manifest, c.Last)
	return w.weight, err
}

type writer struct {
	root   int
	weight int64
	linked map[uint64]string // where each inode with several names was first copied to
}

func (w *writer) writeDir(from, into int, prefix string, m, last *Manifest) error {
	if m.fresh {
		last = &Manifest{}
	}
	// In the order of the listing: where that is the order of creation, a half-read one then resumes as it is.
	names, err := fsops.Names(from)
	if err != nil {
		return err
	}
	for _, name := range names {
		if child := m.children[name]; child != nil && child.due {
			if err := w.writeEntry(from, into, prefix, name, child, last.children[name]); err != nil {
				return err
			}
		}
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

func (w *writer) writeEntry(from, into int, prefix, name string, m, last *Manifest) error {
	if m.whiteout {
		return w.hide(into, name)
	}
	if !m.isDir() && m.links > 1 {
		if first, copied := w.linked[m.inode]; copied {
			return layer.Link(w.root, first, into, name)
		}
		w.linked[m.inode] = prefix + name
	}
	stat, err := fsops.Stat(from, name)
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
	return fsops.InDir(from, name, func(dir int) error { return w.writeDir(dir, made, prefix+name+"/", m, last) })
}
