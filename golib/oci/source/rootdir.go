package source

import (
	"archive/tar"
	"bufio"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/oci/unpack"
	"deltabox/golib/sys/fsops"
)

// openRootDirectory treats a directory as the archive that would be made of it.
func openRootDirectory(top, scratch string) (*Image, error) {
	if resolved, err := filepath.EvalSymlinks(scratch); err == nil {
		if within, err := filepath.Rel(top, resolved); err == nil && filepath.IsLocal(within) {
			return nil, invalid("it holds the store: use a store outside it")
		}
	}
	var size int64
	image, err := openRoot(func() (io.ReadCloser, error) {
		reader, writer := io.Pipe()
		end := func(err error) { writer.CloseWithError(err) }
		fault.Go(func() {
			size = 0
			end(pack(top, io.MultiWriter(meter(func(bytes int) { size += int64(bytes) }), writer)))
		}, end)
		return reader, nil
	}, 0)
	if err == nil {
		image.Layers[0].size = size
	}
	return image, err
}

type packer struct {
	top      string
	archive  *tar.Writer
	uid, gid uint32
	// linked has the first name of each file that has several, by device and inode.
	linked map[[2]uint64]string
	buffer []byte
}

func pack(top string, to io.Writer) error {
	buffered := bufio.NewWriterSize(to, bufferSize)
	p := packer{
		top: top, archive: tar.NewWriter(buffered), uid: uint32(os.Geteuid()), gid: uint32(os.Getegid()),
		linked: map[[2]uint64]string{}, buffer: make([]byte, bufferSize),
	}
	if err := walk(top, p.add); err != nil {
		return err
	}
	return errors.Join(p.archive.Close(), buffered.Flush())
}

func (p *packer) add(e *entry) (err error) {
	header := &tar.Header{Name: e.path, Mode: int64(e.stat.Mode & 0o7777), ModTime: time.Unix(e.stat.Mtim.Sec, 0), Format: tar.FormatPAX}
	if e.stat.Uid != p.uid {
		header.Uid = int(e.stat.Uid)
	}
	if e.stat.Gid != p.gid {
		header.Gid = int(e.stat.Gid)
	}
	switch e.stat.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		header.Typeflag = tar.TypeDir
		return p.addOpened(e, header)
	case unix.S_IFREG:
		header.Typeflag = tar.TypeReg
	case unix.S_IFIFO:
		header.Typeflag = tar.TypeFifo
	case unix.S_IFLNK:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = fsops.Readlink(e.dir, e.name); err != nil {
			return lost(p.top, e.path, err)
		}
	default:
		return nil // a device or a socket
	}
	inode := [2]uint64{e.stat.Dev, e.stat.Ino}
	if first, seen := p.linked[inode]; seen {
		header.Typeflag, header.Linkname = tar.TypeLink, first
	} else if e.stat.Nlink > 1 {
		p.linked[inode] = e.path
	}
	if header.Typeflag != tar.TypeReg {
		return p.archive.WriteHeader(header)
	}
	header.Size = e.stat.Size
	return p.addOpened(e, header)
}

func (p *packer) addOpened(e *entry, header *tar.Header) error {
	fd, err := fsops.OpenRead(e.dir, e.name, 0)
	if err != nil {
		return lost(p.top, e.path, err)
	}
	file := os.NewFile(uintptr(fd), filepath.Join(p.top, e.path))
	defer file.Close()
	extended, err := fsops.ReadExtended(fd, unpack.KeepsAttribute)
	if err != nil {
		return lost(p.top, e.path, err)
	}
	header.PAXRecords = map[string]string{}
	for name, value := range extended {
		header.PAXRecords[unpack.AttributeRecord+name] = value
	}
	if err := p.archive.WriteHeader(header); err != nil {
		return invalid("%q cannot be packed: %v", e.path, err)
	}
	copied, err := io.CopyBuffer(p.archive, io.LimitReader(file, header.Size), p.buffer)
	if err == nil && copied < header.Size {
		return errChanged
	}
	return err
}
