package build

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	"deltabox/golib/build/dockerfile"
	"deltabox/golib/oci/source"
	"deltabox/golib/oci/unpack"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
)

// target is a layer in the making, and all the files as they are with it.
type target struct {
	*unpack.Tree
	files *tree
}

func (b *builder) targetOf(t *unpack.Tree) target {
	return target{t, &tree{ctx: b.ctx, root: t.Root(), name: "the image"}}
}

// putAt takes an entry whose hard link, if it is one, has its path from dir.
func (t target) putAt(real, dir string, header tar.Header, data io.Reader) error {
	if header.Name = real; header.Typeflag == tar.TypeLink {
		header.Linkname = path.Join(dir, header.Linkname)
	}
	if err := unpack.CheckName(real); err != nil {
		return err
	}
	return t.Put(&header, data)
}

// makeDirs gives those that were missing.
func (t target) makeDirs(real string, mode int64, owner ids.Owner) (made []string, err error) {
	switch stat, _, err := t.files.lookUp(real); {
	case err != nil:
		return nil, err
	case stat != nil && !fsops.IsDir(stat):
		return nil, invalid("/%s is not a directory in the image", real)
	case stat != nil:
		return nil, nil
	}
	if made, err = t.makeDirs(path.Dir(real), mode, owner); err != nil {
		return nil, err
	}
	return append(made, real), t.putAt(real, "", dirHeader(mode, owner), nil)
}

func dirHeader(mode int64, owner ids.Owner) tar.Header {
	return tar.Header{Typeflag: tar.TypeDir, Mode: mode, Uid: owner.UID, Gid: owner.GID, ModTime: time.Now()}
}

// placer puts a copy's sources where Docker would.
type placer struct {
	target
	*dockerfile.Copy
	owner       ids.Owner
	changeMode  func(fs.FileMode) int64
	parentsMode int64

	unpacks bool   // the present source, if it is an archive
	dir     string // where its contents go
}

func newPlacer(to target, what *dockerfile.Copy) (p *placer, err error) {
	p = &placer{target: to, Copy: what}
	if p.changeMode, p.parentsMode, err = dockerfile.ParseMode(what.Mode); err == nil {
		p.owner, err = to.files.owner(what.Owner)
	}
	return p, err
}

func (p *placer) place(e entry) error {
	if !e.isTop {
		return p.put(path.Join(p.dir, e.Name), e)
	}
	real, stat, err := p.files.resolve(p.To)
	if err != nil {
		return err
	}
	if p.dir = real; p.unpacks && e.Typeflag == tar.TypeReg {
		var isArchive bool
		if isArchive, err = p.extract(&e); isArchive || err != nil {
			return err
		}
	}
	if e.Typeflag != tar.TypeDir && !strings.HasSuffix(p.To, "/") && (stat == nil || !fsops.IsDir(stat)) {
		p.dir, e.Header = path.Dir(real), renamed(*e.Header, path.Base(real))
	}
	if _, err := p.makeDirs(p.dir, p.parentsMode, p.owner); err != nil || e.Typeflag == tar.TypeDir {
		return err // of a directory, only the contents are copied
	}
	return p.put(path.Join(p.dir, e.Name), e)
}

func renamed(header tar.Header, name string) *tar.Header {
	header.Name = name
	return &header
}

// put merges directories, and replaces anything else with its like.
func (p *placer) put(real string, e entry) error {
	stat, _, err := p.files.lookUp(real)
	switch isDir := e.Typeflag == tar.TypeDir; {
	case err != nil:
		return err
	case stat == nil:
	case isDir && !fsops.IsDir(stat):
		return invalid("a directory cannot be copied onto /%s, which is a file or a link", real)
	case !isDir && fsops.IsDir(stat):
		return invalid("a file cannot be copied onto the directory /%s", real)
	case e.isImplied:
		return nil
	}
	header := p.owned(*e.Header)
	header.Mode = p.changeMode(header.FileInfo().Mode())
	return p.putAt(real, p.dir, header, e.data)
}

func (p *placer) owned(header tar.Header) tar.Header {
	if p.Owner != "" {
		header.Uid, header.Gid = p.owner.UID, p.owner.GID
	}
	return header
}

// recorder keeps what is read until it is stopped.
type recorder struct {
	from    io.Reader
	kept    bytes.Buffer
	stopped bool
}

func (r *recorder) Read(into []byte) (int, error) {
	n, err := r.from.Read(into)
	if !r.stopped {
		r.kept.Write(into[:n])
	}
	return n, err
}

// extract goes by a file's contents, and not by its name. It leaves one that is no archive to be read from its start.
func (p *placer) extract(e *entry) (isArchive bool, _ error) {
	stored := &recorder{from: e.data}
	e.data = io.MultiReader(&stored.kept, e.data)
	plain, notCompressed := source.Expanded(stored)
	if notCompressed != nil {
		return false, p.files.ctx.Err()
	}
	defer plain.Close()
	archive := tar.NewReader(plain)
	header, notArchive := archive.Next()
	if notArchive != nil {
		return false, p.files.ctx.Err()
	}
	stored.stopped = true
	_, err := p.makeDirs(p.dir, 0o755, p.owner)
	for err == nil {
		if err = p.putMember(header, archive); err != nil {
			break
		}
		if header, err = archive.Next(); errors.Is(err, io.EOF) {
			return true, nil
		} else if err != nil {
			err = invalid("the archive is damaged or cut short: %v", err)
		}
	}
	return true, fmt.Errorf("%s: %w", e.Name, err)
}

func (p *placer) putMember(header *tar.Header, data io.Reader) error {
	name, err := unpack.Clean(header.Name)
	if err == nil && header.Typeflag == tar.TypeLink {
		header.Linkname, err = unpack.Clean(header.Linkname)
	}
	if err != nil || name == "." {
		return err
	}
	return p.putAt(path.Join(p.dir, name), p.dir, p.owned(*header), data)
}
