package pack

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/files/identity"
	"deltabox/golib/files/layer"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
	"deltabox/golib/sys/threads"
	"deltabox/golib/vault/blocks"
)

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
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	u := &unpacker{readers: r.Others(), crew: threads.NewCrew(), fail: fail, root: fd, linked: map[int]*linkedFile{}}
	defer u.readers.Close()
	u.findLinked(&root)
	u.fillSoon(ctx, &root, fd, ".", func() {})
	if err := u.crew.Wait(); err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	} else if root.Identities != nil {
		return root.Identities, nil
	}
	return root.Listed.ByPath()
}

type unpacker struct {
	readers *blocks.Readers
	crew    *threads.Crew
	fail    context.CancelCauseFunc
	root    int
	linked  map[int]*linkedFile
}

// linkedFile has several names, and is made under whichever is reached first.
type linkedFile struct {
	described *Entry

	mu sync.Mutex
	at string
}

func (u *unpacker) findLinked(dir *Entry) {
	for i := range dir.Children {
		if e := &dir.Children[i]; e.Type == unix.S_IFDIR {
			u.findLinked(e)
		} else if e.Inode != 0 && u.linked[e.Inode] == nil {
			u.linked[e.Inode] = &linkedFile{described: e}
		}
	}
}

// fillSoon gives a directory to one goroutine. Several would only queue on its lock.
func (u *unpacker) fillSoon(ctx context.Context, e *Entry, fd int, at string, done func()) {
	u.crew.Do(func() error {
		defer done()
		err := u.fillDir(ctx, e, fd, at)
		if err != nil {
			u.fail(err)
		}
		return err
	})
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
		if err := cmp.Or(ctx.Err(), u.add(ctx, child, fd, path.Join(at, child.Name))); err != nil {
			return err
		}
	}
	if e.Opaque {
		if err := layer.MakeOpaque(fd); err != nil {
			return err
		}
	}
	e.translateOwner()
	return apply(e, fd, at)
}

// translateOwner is for a directory that was stored where owners are emulated, and is made where they are real, or the reverse.
func (e *Entry) translateOwner() {
	shown := ids.Decode(e.Attributes, e.Type)
	if ids.Possible(ids.Owner{UID: int(shown.UID), GID: int(shown.GID)}) {
		e.Attributes = ids.Encode(shown, e.Type)
	}
}

func (u *unpacker) add(ctx context.Context, e *Entry, dir int, at string) error {
	if e.Type == unix.S_IFDIR {
		fd, err := fsops.MakeDir(dir, e.Name)
		if err == nil {
			u.fillSoon(ctx, e, fd, at, func() { fsops.Close(fd) })
		}
		return err
	}
	file := u.linked[e.Inode]
	if file == nil {
		return u.make(e, dir, at)
	}
	file.mu.Lock()
	defer file.mu.Unlock()
	if file.at != "" {
		return layer.Link(u.root, file.at, dir, e.Name)
	}
	renamed := *file.described
	renamed.Name = e.Name
	err := u.make(&renamed, dir, at)
	if err == nil {
		file.at = at
	}
	return err
}

func (u *unpacker) make(e *Entry, dir int, at string) (err error) {
	e.translateOwner()
	switch e.Type {
	case unix.S_IFREG:
		fd, err := fsops.CreateFile(dir, e.Name)
		if err != nil {
			return err
		}
		defer fsops.Close(fd)
		if err := u.readers.Read(func(r *blocks.Reader) error { return r.Fill(fd, e.Data) }); err != nil {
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
		return fault.New(fault.HostUnsupported, "the checkpoint's file %s belongs to %d:%d, and your sandboxes have no such ids", at, uid, gid)
	}
	return err
}
