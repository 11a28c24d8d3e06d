// Package pack stores a directory in the vault as overlayfs would read it, with its whiteouts and opaque marks,
// and makes it again.
package pack

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/files/identity"
	"deltabox/golib/files/layer"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/vault/blocks"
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
	// Identities are those of all its files. Only the directory itself has them.
	Identities identity.ByPath `stored:"Identities"`
}

// Put stores a directory.
func Put(w *blocks.Writer, dir int, name string) (blocks.Ref, error) {
	return PutLayer(w, dir, name, nil)
}

// PutLayer stores the identities of its files too.
func PutLayer(w *blocks.Writer, dir int, name string, identities identity.ByPath) (blocks.Ref, error) {
	p := &packer{writer: w, inodes: map[uint64]int{}}
	root, err := p.entry(fsops.WalkOptions{Sorted: true}.Top(dir, name))
	if err != nil {
		return blocks.Ref{}, err
	}
	root.Name, root.Identities = "", identities
	return w.PutDocument(nil, &root)
}

type packer struct {
	writer *blocks.Writer
	inodes map[uint64]int
}

func (p *packer) entry(found *fsops.Entry) (Entry, error) {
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
	if !fsops.IsDir(&stat) && !fsops.IsRegular(&stat) {
		if e.Attributes = fsops.AttributesOf(&stat); fsops.IsSymlink(&stat) {
			e.Target, err = fsops.Readlink(found.Dir, found.Name)
		}
		return e, err
	}
	fd, err := fsops.OpenRead(found.Dir, found.Name, 0)
	if err != nil {
		return e, err
	}
	defer fsops.Close(fd)
	if e.Attributes, err = fsops.ReadAttributes(fd); err != nil {
		return e, err
	}
	if fsops.IsRegular(&stat) {
		e.Data, err = p.writer.PutFile(fd, stat.Size)
		return e, err
	}
	e.Opaque, e.Children = layer.IsOpaque(fd), []Entry{}
	err = found.DescendIn(fd, func(found *fsops.Entry) error {
		child, err := p.entry(found)
		e.Children = append(e.Children, child)
		return err
	})
	return e, err
}

// Unpack makes a stored directory again, under a new name. It trusts nothing that is stored:
// each name is one step, each entry is made new, and no link is followed.
func Unpack(ctx context.Context, r *blocks.Reader, stored blocks.Ref, dir int, name string) error {
	_, err := UnpackLayer(ctx, r, stored, dir, name)
	return err
}

// UnpackLayer also gives the identities that PutLayer took.
func UnpackLayer(ctx context.Context, r *blocks.Reader, stored blocks.Ref, dir int, name string) (identity.ByPath, error) {
	var root Entry
	if err := r.Document(stored, nil, &root); err != nil {
		return nil, err
	}
	fd, err := fsops.MakeDir(dir, name)
	if err != nil {
		return nil, err
	}
	defer fsops.Close(fd)
	u := &unpacker{reader: r, root: fd, first: map[int]string{}}
	return root.Identities, u.fillDir(ctx, &root, fd, ".")
}

type unpacker struct {
	reader *blocks.Reader
	root   int
	first  map[int]string // where each file with several names was made
}

func impossible(what, at string) error {
	return fault.New(fault.CorruptCheckpoint, "the checkpoint's files are damaged: %s at %q", what, at)
}

func (u *unpacker) fillDir(ctx context.Context, e *Entry, fd int, at string) error {
	for i := range e.Children {
		child := &e.Children[i]
		if slices.Contains([]string{"", ".", ".."}, child.Name) || strings.ContainsAny(child.Name, "/\x00") ||
			i > 0 && child.Name <= e.Children[i-1].Name {
			return impossible("an impossible name", at+"/"+child.Name)
		}
		if err := errors.Join(u.make(ctx, child, fd, path.Join(at, child.Name)), ctx.Err()); err != nil {
			return err
		}
	}
	if e.Opaque {
		if err := layer.MakeOpaque(fd); err != nil {
			return err
		}
	}
	return apply(e, fd, at)
}

func (u *unpacker) make(ctx context.Context, e *Entry, dir int, at string) error {
	if first, made := u.first[e.Inode]; made {
		return layer.Link(u.root, first, dir, e.Name)
	}
	if e.Inode != 0 && e.Type != unix.S_IFDIR {
		u.first[e.Inode] = at
	}
	var err error
	switch e.Type {
	case unix.S_IFDIR:
		fd, err := fsops.MakeDir(dir, e.Name)
		if err != nil {
			return err
		}
		defer fsops.Close(fd)
		return u.fillDir(ctx, e, fd, at)
	case unix.S_IFREG:
		fd, err := fsops.CreateFile(dir, e.Name)
		if err != nil {
			return err
		}
		defer fsops.Close(fd)
		if err := u.reader.Fill(fd, e.Data); err != nil {
			return err
		}
		return apply(e, fd, at)
	case unix.S_IFCHR:
		return layer.MakeWhiteout(dir, e.Name)
	case unix.S_IFLNK:
		err = unix.Symlinkat(e.Target, dir, e.Name)
	case unix.S_IFIFO, unix.S_IFSOCK:
		err = unix.Mknodat(dir, e.Name, e.Type|e.Attributes.Mode&0o7777, 0)
	default:
		return impossible("a device", at)
	}
	if err == nil {
		err = own(e, dir, e.Name, at)
	}
	if err != nil {
		return fsops.PathError("make", at, err)
	}
	return fsops.SetTimes(dir, e.Name, e.Attributes.Accessed, e.Attributes.Modified)
}

func apply(e *Entry, fd int, at string) error {
	for name := range e.Attributes.Extended {
		if !fsops.IsUsersAttribute(name) {
			return impossible("a record of overlayfs", at)
		}
	}
	if err := own(e, fd, "", at); err != nil {
		return err
	}
	return e.Attributes.Apply(fd)
}

func own(e *Entry, dir int, name, at string) error {
	uid, gid := int(e.Attributes.UID), int(e.Attributes.GID)
	if uid == 0 && gid == 0 {
		return nil
	}
	err := unix.Fchownat(dir, name, uid, gid, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH)
	if errors.Is(err, unix.EINVAL) {
		return fault.New(fault.HostUnsupported, "the checkpoint's file %s belongs to %d:%d, and only root, or a user with subordinate ids, has such users", at, uid, gid)
	}
	return err
}
