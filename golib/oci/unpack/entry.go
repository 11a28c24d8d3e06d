package unpack

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"path"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

var zeros [bufferSize]byte

// add replaces whatever has the name, except that two directories merge.
func (t *Tree) add(name string, header *tar.Header, data io.Reader) error {
	dir, err := t.resolve(path.Dir(name), toWrite)
	if err != nil {
		return err
	}
	defer dir.close()
	name = path.Base(name)
	if len(dir.join(name)) >= unix.PathMax {
		return unix.ENAMETOOLONG
	}
	t.markWritten(dir.join(name))
	switch header.Typeflag {
	case tar.TypeDir:
		return t.addDir(dir, name, header)
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		return t.addFile(dir, name, header, data)
	case tar.TypeLink:
		return t.addHardLink(dir, name, header.Linkname)
	case tar.TypeSymlink:
		if header.Linkname == "" {
			return refuse("the link has no target")
		}
		return t.addSpecial(dir, name, header, func() error { return unix.Symlinkat(header.Linkname, dir.fd, name) })
	case tar.TypeFifo:
		return t.addSpecial(dir, name, header, func() error { return unix.Mkfifoat(dir.fd, name, 0o600) })
	case tar.TypeChar, tar.TypeBlock:
		return t.omit(dir, name)
	default:
		return refuse("the type %q is unknown", header.Typeflag)
	}
}

func (t *Tree) replace(dir directory, name string, create func() error) error {
	t.entries++
	delete(t.omitted, dir.join(name))
	err := create()
	if errors.Is(err, unix.EEXIST) {
		if err = remove(dir, name); err == nil {
			err = create()
		}
	}
	return err
}

// omit stands for a device. A sandbox has its own /dev, and overlayfs would take device 0:0 for a whiteout.
func (t *Tree) omit(dir directory, name string) error {
	t.omitted[dir.join(name)] = true
	return remove(dir, name)
}

func (t *Tree) addDir(dir directory, name string, header *tar.Header) error {
	if stat, err := fsops.Stat(dir.fd, name); err != nil || !fsops.IsDir(&stat) {
		if err := t.replace(dir, name, func() error { return unix.Mkdirat(dir.fd, name, 0o700) }); err != nil {
			return err
		}
	}
	return fsops.InDir(dir.fd, name, func(fd int) error { return t.describeDir(fd, dir.join(name), header) })
}

func (t *Tree) describeDir(fd int, name string, header *tar.Header) error {
	t.modified[name] = header.ModTime
	return attributesOf(header).Apply(fd)
}

func (t *Tree) addFile(dir directory, name string, header *tar.Header, data io.Reader) error {
	var fd int
	err := t.replace(dir, name, func() (err error) {
		fd, err = fsops.CreateFile(dir.fd, name)
		return err
	})
	if err != nil {
		return err
	}
	defer fsops.Close(fd)
	if err := t.fill(fd, data, header.Size); err != nil {
		return err
	}
	return attributesOf(header).Apply(fd)
}

// fill leaves holes for long runs of zeros, which is how a sparse file arrives.
func (t *Tree) fill(fd int, data io.Reader, size int64) error {
	var end int64
	for offset := int64(0); offset < size; offset += bufferSize {
		chunk := t.buffer[:min(size-offset, bufferSize)]
		if _, err := io.ReadFull(data, chunk); err != nil {
			return unreadable(err)
		}
		if bytes.Equal(chunk, zeros[:len(chunk)]) {
			continue
		}
		for end = offset; len(chunk) > 0; {
			n, err := unix.Pwrite(fd, chunk, end)
			if err == nil {
				chunk, end = chunk[n:], end+int64(n)
			} else if !errors.Is(err, unix.EINTR) {
				return err
			}
		}
	}
	if end == size {
		return nil
	}
	return unix.Ftruncate(fd, size)
}

func (t *Tree) addHardLink(dir directory, name, target string) error {
	clean, err := Clean(target)
	if err != nil {
		return err
	}
	missing := refuse("it is a hard link to %q, which is not in the image", target)
	from, err := t.resolve(path.Dir(clean), toRead)
	if errors.Is(err, unix.ENOENT) {
		return missing
	} else if err != nil {
		return err
	}
	defer from.close()
	original := path.Base(clean)
	stat, err := fsops.Stat(from.fd, original)
	switch {
	case errors.Is(err, unix.ENOENT) && t.omitted[from.join(original)]:
		return t.omit(dir, name)
	case errors.Is(err, unix.ENOENT):
		return missing
	case err != nil:
		return err
	case fsops.IsDir(&stat):
		return refuse("it is a hard link to %q, which is a directory", target)
	case from.join(original) == dir.join(name):
		return nil
	}
	if err := t.copyUpNames(from, original, &stat); err != nil {
		return err
	}
	err = t.replace(dir, name, func() error { return unix.Linkat(from.fd, original, dir.fd, name, 0) })
	if errors.Is(err, unix.ENOENT) { // it was in the directory that the link replaced
		return missing
	}
	return err
}

// addSpecial makes what cannot be opened.
func (t *Tree) addSpecial(dir directory, name string, header *tar.Header, create func() error) error {
	if err := t.replace(dir, name, create); err != nil {
		return err
	}
	wanted := attributesOf(header)
	err := unix.Fchownat(dir.fd, name, int(wanted.UID), int(wanted.GID), unix.AT_SYMLINK_NOFOLLOW)
	if err == nil && header.Typeflag != tar.TypeSymlink {
		err = unix.Fchmodat(dir.fd, name, wanted.Mode, 0)
	}
	if err != nil {
		return err
	}
	return fsops.SetTimes(dir.fd, name, wanted.Accessed, wanted.Modified)
}
