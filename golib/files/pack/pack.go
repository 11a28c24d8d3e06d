// Package pack stores a directory in the vault as overlayfs would read it, with its whiteouts and opaque marks,
// and makes it again.
package pack

import (
	"golang.org/x/sys/unix"

	"deltabox/golib/files/identity"
	"deltabox/golib/files/layer"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/vault/blocks"
)

// A directory of fewer bytes is not worth looking for among other programs' blocks. A base's is likelier to be there.
const (
	worthSharingBase  = 64 << 10
	worthSharingLayer = 4 << 20
)

// Entry is one name. That of the directory itself has none.
type Entry struct {
	Name       string           `stored:"Name"`
	Type       uint32           `stored:"Type"` // of S_IFMT; a character device is a whiteout
	Attributes fsops.Attributes `stored:"Attributes"`
	Data       blocks.File      `stored:"Data"`
	Target     string           `stored:"Target"` // of a symbolic link
	Opaque     bool             `stored:"Opaque"`
	Children   []Entry          `stored:"Children"`
	// Inode, unless zero, is a number that the names of one file have in common. Only the first has the rest.
	Inode int `stored:"Inode"`
	// Listed has the identities of all its files, or else Identities has, as in earlier releases. Only the directory itself has them.
	Listed     identity.List   `stored:"Listed"`
	Identities identity.ByPath `stored:"Identities"`
}

// Put stores a directory.
func Put(w *blocks.Writer, dir int, name string) (blocks.Ref, error) {
	return PutWithin(w, dir, name, alone)
}

// PutWithin gives the tree that outer makes of the directory's. Other programs can then share all of that.
func PutWithin(w *blocks.Writer, dir int, name string, outer func(blocks.Ref) (blocks.Ref, error)) (blocks.Ref, error) {
	return put(w, dir, name, identity.List{}, worthSharingBase, outer)
}

func alone(tree blocks.Ref) (blocks.Ref, error) { return tree, nil }

// PutLayer stores the identities of its files too.
func PutLayer(w *blocks.Writer, dir int, name string, identities identity.ByPath) (blocks.Ref, error) {
	return put(w, dir, name, identities.List(), worthSharingLayer, alone)
}

func put(
	w *blocks.Writer, dir int, name string, identities identity.List, worthSharing int64, outer func(blocks.Ref) (blocks.Ref, error),
) (blocks.Ref, error) {
	p := &packer{writer: w, inodes: map[uint64]int{}}
	root, err := p.list(fsops.WalkOptions{Sorted: true}.Top(dir, name), 0)
	if err != nil {
		return blocks.Ref{}, err
	}
	if p.sketch.Bytes < worthSharing {
		p.sketch = blocks.Sketch{}
	}
	return w.PutSimilar(&p.sketch, func() (blocks.Ref, error) {
		if err := p.read(&root, dir); err != nil {
			return blocks.Ref{}, err
		}
		root.Name, root.Listed = "", identities
		tree, err := w.PutDocument(nil, &root)
		if err != nil {
			return tree, err
		}
		return outer(tree)
	})
}

// packer lists a whole directory first, since the list tells where the vault may have its data.
type packer struct {
	writer *blocks.Writer
	inodes map[uint64]int
	sketch blocks.Sketch
	// filled is the highest Inode that has been read.
	filled int
}

func (p *packer) list(found *fsops.Entry, key uint64) (Entry, error) {
	stat, err := found.Stat()
	e := Entry{Name: found.Name, Type: stat.Mode & unix.S_IFMT}
	if err != nil || layer.IsWhiteout(&stat) {
		return e, err
	}
	if stat.Nlink > 1 && !fsops.IsDir(&stat) {
		if e.Inode = p.inodes[stat.Ino]; e.Inode != 0 {
			return e, nil
		}
		e.Inode = len(p.inodes) + 1
		p.inodes[stat.Ino] = e.Inode
	}
	switch e.Attributes = fsops.AttributesOf(&stat); e.Type {
	case unix.S_IFLNK:
		e.Target, err = fsops.Readlink(found.Dir, found.Name)
	case unix.S_IFREG:
		e.Data.Size = stat.Size
		p.sketch.Add(key, stat.Size)
	case unix.S_IFDIR:
		e.Children = []Entry{}
		err = found.Descend(func(found *fsops.Entry) error {
			child, err := p.list(found, blocks.PathKey(key, found.Name))
			e.Children = append(e.Children, child)
			return err
		})
	}
	return e, err
}

// read adds what needs an open file.
func (p *packer) read(e *Entry, dir int) error {
	isLaterName := e.Inode != 0 && e.Inode <= p.filled
	if p.filled = max(p.filled, e.Inode); isLaterName || e.Type != unix.S_IFREG && e.Type != unix.S_IFDIR {
		return nil
	}
	fd, err := fsops.OpenRead(dir, e.Name, 0)
	if err != nil {
		return err
	}
	defer fsops.Close(fd)
	if e.Attributes.Extended, err = fsops.ReadExtended(fd, fsops.IsUsersAttribute); err != nil {
		return err
	}
	if e.Type == unix.S_IFREG {
		e.Data, err = p.writer.PutFile(fd, e.Data.Size)
		return err
	}
	e.Opaque = layer.IsOpaque(fd)
	for i := 0; i < len(e.Children) && err == nil; i++ {
		err = p.read(&e.Children[i], fd)
	}
	return err
}
