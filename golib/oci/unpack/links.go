package unpack

import (
	"errors"
	"path"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

// copyUpNames comes before a new link to a file. Overlayfs would copy a lower file up under that one name,
// and part it from the others that it has.
func (t *Tree) copyUpNames(from directory, name string, file *unix.Stat_t) error {
	if !t.isOverlay() || file.Nlink == 1 || t.written[from.join(name)] {
		return nil
	}
	if t.linked == nil {
		t.linked = map[uint64][]string{}
		err := fsops.Walk(t.root, func(name string, stat *unix.Stat_t) error {
			if stat.Nlink > 1 && !fsops.IsDir(stat) {
				t.linked[stat.Ino] = append(t.linked[stat.Ino], name)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	others := t.linked[file.Ino]
	delete(t.linked, file.Ino)
	for _, other := range others {
		if other == from.join(name) {
			continue
		}
		dir, err := t.open(path.Dir(other))
		if err != nil { // this layer has removed or replaced it since
			continue
		}
		if stat, failure := fsops.Stat(dir.fd, path.Base(other)); failure == nil && stat.Ino == file.Ino {
			err = errors.Join(remove(dir, path.Base(other)), unix.Linkat(from.fd, name, dir.fd, path.Base(other), 0))
		}
		if dir.close(); err != nil {
			return err
		}
	}
	return nil
}
