package copyout

import (
	"golang.org/x/sys/unix"

	"deltabox/golib/files/layer"
	"deltabox/golib/sys/fsops"
)

// Write fills an empty directory with the layer. Unless the draft is whole, the sandbox must still be stopped.
func (d *Draft) Write(top int) error {
	if d.Whole {
		return d.root.writeDir(top, -1, top)
	}
	return d.root.writeDir(top, d.upper, top)
}

// writeDir takes the directory that it was read from, unless that is not needed.
func (e *entry) writeDir(top, from, into int) error {
	for _, child := range e.children {
		if err := child.write(top, from, into); err != nil {
			return err
		}
	}
	return e.attributes.Apply(into)
}

func (e *entry) write(top, from, into int) error {
	switch {
	case e.linkTo != "":
		return layer.Link(top, e.linkTo, into, e.name)
	case e.stat.Mode == 0:
		return layer.MakeWhiteout(into, e.name)
	case fsops.IsRegular(&e.stat) && e.data == nil:
		return layer.CopyFile(from, e.name, into, e.stat.Size)
	case fsops.IsRegular(&e.stat):
		return e.writeFile(into)
	case !fsops.IsDir(&e.stat):
		return fsops.MakeSpecial(into, e.name, &e.stat, string(e.data))
	}
	made, err := fsops.MakeDir(into, e.name)
	if err != nil {
		return err
	}
	defer fsops.Close(made)
	if e.opaque {
		if err := layer.MakeOpaque(made); err != nil {
			return err
		}
	}
	if from < 0 {
		return e.writeDir(top, from, made)
	}
	return fsops.InDir(from, e.name, func(dir int) error { return e.writeDir(top, dir, made) })
}

func (e *entry) writeFile(into int) error {
	fd, err := fsops.CreateFile(into, e.name)
	if err != nil {
		return err
	}
	defer fsops.Close(fd)
	for data := e.data; len(data) > 0; {
		n, err := unix.Write(fd, data)
		if err != nil {
			return fsops.PathError("write", e.name, err)
		}
		data = data[n:]
	}
	return e.attributes.Apply(fd)
}
