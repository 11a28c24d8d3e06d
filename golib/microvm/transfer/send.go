package transfer

import (
	"errors"
	"io"
	"io/fs"
	"path"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/microvm/protocol"
	"deltabox/golib/sys/fsops"
)

// Skip leaves out an entry of an open directory.
type Skip func(dir int, name string, stat *unix.Stat_t) bool

type sender struct {
	to     io.Writer
	source string
	skip   Skip
	buffer []byte
	shared map[[2]uint64]int
}

// Send follows a link at source, and none under it. It leaves out devices and sockets. skip may be nil.
func Send(to io.Writer, source string, skip Skip) error {
	var stat unix.Stat_t
	if err := unix.Stat(source, &stat); err != nil {
		return failure("open", source, err)
	}
	if !fsops.IsDir(&stat) && !fsops.IsRegular(&stat) {
		return fault.New(fault.OS, "open %s: it is no file and no directory: %w", source, unix.EINVAL)
	}
	fd, err := unix.Open(source, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return failure("open", source, err)
	}
	defer fsops.Close(fd)
	top := fsops.Top(fd, "")
	s := sender{to: to, source: source, skip: skip, buffer: make([]byte, chunkSize), shared: map[[2]uint64]int{}}
	return s.failure(top, s.sendOpen(top, fd, describe("top", &stat)))
}

// failure names a file once. It passes nil, and an error that has a code, through.
func failure(action, name string, err error) error {
	var inner *fs.PathError
	switch {
	case err == nil || errors.As(err, new(*fault.Error)):
		return err
	case errors.As(err, &inner):
		err = inner.Err
	}
	return fault.New(fault.OS, "%s %s: %w", action, name, err)
}

func describe(name string, stat *unix.Stat_t) entry {
	return entry{
		Name: name, Mode: stat.Mode, Size: stat.Size,
		Accessed: [2]int64{stat.Atim.Sec, stat.Atim.Nsec}, Modified: [2]int64{stat.Mtim.Sec, stat.Mtim.Nsec},
	}
}

func (s *sender) failure(found *fsops.Entry, err error) error {
	if err == nil {
		return nil
	}
	return failure("copy", path.Join(s.source, found.Path()), err)
}

func (s *sender) sendOpen(found *fsops.Entry, fd int, e entry) (err error) {
	if e.Extended, err = fsops.ReadExtended(fd, isCarried); err == nil {
		err = protocol.Write(s.to, e)
	}
	if err != nil {
		return err
	}
	if e.Mode&unix.S_IFMT != unix.S_IFDIR {
		return s.sendData(fd, e.Size)
	}
	if err := found.DescendIn(fd, func(child *fsops.Entry) error { return s.failure(child, s.sendEntry(child)) }); err != nil {
		return err
	}
	return protocol.Write(s.to, entry{})
}

func (s *sender) sendEntry(found *fsops.Entry) error {
	dir, name := found.Dir, found.Name
	stat, err := found.Stat()
	if errors.Is(err, unix.ENOENT) || err == nil && s.skip != nil && s.skip(dir, name, &stat) {
		return nil
	} else if err != nil {
		return err
	}
	e := describe(name, &stat)
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFLNK:
		if e.Target, err = fsops.Readlink(dir, name); err != nil {
			return err
		}
		return protocol.Write(s.to, e)
	case unix.S_IFIFO:
		return protocol.Write(s.to, e)
	case unix.S_IFREG:
		identity := [2]uint64{stat.Dev, stat.Ino}
		if e.SameAs = s.shared[identity]; e.SameAs != 0 {
			return protocol.Write(s.to, e)
		}
		if e.Shared = stat.Nlink > 1; e.Shared {
			s.shared[identity] = len(s.shared) + 1
		}
	case unix.S_IFDIR:
	default:
		return nil
	}
	fd, err := fsops.OpenRead(dir, name, unix.O_NONBLOCK)
	if err != nil {
		return err
	}
	defer fsops.Close(fd)
	return s.sendOpen(found, fd, e)
}

func (s *sender) sendData(fd int, size int64) error {
	for offset := int64(0); offset < size; {
		if next, err := unix.Seek(fd, offset, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) || next >= size {
			break
		} else if err == nil {
			offset = next
		}
		count, err := unix.Pread(fd, s.buffer[:min(chunkSize, size-offset)], offset)
		if err != nil {
			return err
		} else if count == 0 {
			break
		}
		if err := protocol.Write(s.to, chunk{offset, s.buffer[:count]}); err != nil {
			return err
		}
		offset += int64(count)
	}
	return protocol.Write(s.to, chunk{})
}
