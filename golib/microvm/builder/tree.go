package builder

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"
	"golang.org/x/sys/unix"

	"deltabox/golib/microvm/guestdir"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
)

// A base is ext4, since that can be written from a stream. mkfs.xfs takes no times, hard links or odd names.
const maxBaseBytes = 1 << 40

// writeBase makes a disk of the tar archive that list writes.
func writeBase(path string, list func(io.Writer) error) error {
	return write(path, false, func(disk *os.File) error {
		reader, writer := io.Pipe()
		listed := make(chan error, 1)
		go func() {
			err := list(writer)
			writer.CloseWithError(err)
			listed <- err
		}()
		err := tar2ext4.ConvertTarToExt4(reader, disk, tar2ext4.MaximumDiskSize(maxBaseBytes))
		if err == nil {
			_, err = io.Copy(io.Discard, reader)
		}
		reader.CloseWithError(err)
		if failure := <-listed; failure != nil && err == nil {
			return failure
		}
		return err
	})
}

// tree writes directories of the host to a tar archive.
type tree struct {
	*tar.Writer
	// skip leaves out a path of the host, and owner translates an id.
	skip  func(name string, stat *unix.Stat_t) bool
	owner func(id int) int
	// clean, unless it is nil, may replace a regular file's contents or leave the file out.
	clean  func(name string, size int64) (text []byte, changed, shown bool)
	linked map[[2]uint64]string
	made   map[string]bool
}

// newTree starts with the directories that the agent mounts on.
func newTree(to io.Writer, skip func(string, *unix.Stat_t) bool, owner func(int) int) (*tree, error) {
	t := &tree{Writer: tar.NewWriter(to), skip: skip, owner: owner, linked: map[[2]uint64]string{}, made: map[string]bool{"/": true}}
	return t, errors.Join(t.makeDir("/dev"), t.makeDir("/proc"), t.makeDir("/sys"), t.makeDir(guestdir.OwnDir))
}

func (t *tree) makeDir(name string) error {
	if t.made[name] {
		return nil
	}
	if err := t.makeDir(path.Dir(name)); err != nil {
		return err
	}
	t.made[name] = true
	return t.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: name[1:], Mode: 0o755, ModTime: time.Unix(0, 0)})
}

// add puts a file, a link or a whole directory of the host at name. It leaves out devices and sockets.
func (t *tree) add(source, name string) error {
	explain := func(e *fsops.Entry, err error) error {
		return fsops.PathError("read", path.Join(source, e.Path()), errors.Unwrap(err))
	}
	return t.addEntry(fsops.WalkOptions{Explain: explain}.Top(unix.AT_FDCWD, source), source, name)
}

func (t *tree) addEntry(e *fsops.Entry, source, name string) error {
	stat, err := e.Stat()
	if errors.Is(err, fs.ErrNotExist) || err == nil && t.skip(source, &stat) {
		return nil
	} else if err != nil {
		return err
	}
	ids.Show(e.Dir, e.Name, &stat)
	err = t.makeDir(path.Dir(name))
	header := &tar.Header{
		Format: tar.FormatPAX, Name: name[1:], Mode: int64(stat.Mode & 0o7777), ModTime: time.Unix(stat.Mtim.Unix()),
		Uid: t.owner(int(stat.Uid)), Gid: t.owner(int(stat.Gid)),
	}
	if t.clean != nil && fsops.IsRegular(&stat) && err == nil {
		if text, changed, shown := t.clean(source, stat.Size); !shown {
			return nil
		} else if changed {
			return t.addText(header, text)
		}
	}
	switch kind := stat.Mode & unix.S_IFMT; {
	case err != nil:
	case kind == unix.S_IFDIR || kind == unix.S_IFREG:
		err = t.addOpened(e, source, name, header, &stat)
	case kind == unix.S_IFIFO:
		header.Typeflag = tar.TypeFifo
		err = t.WriteHeader(header)
	case kind == unix.S_IFLNK:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(source); err == nil {
			err = t.WriteHeader(header)
		}
	}
	return err
}

func (t *tree) addText(header *tar.Header, text []byte) error {
	header.Typeflag, header.Size = tar.TypeReg, int64(len(text))
	if err := t.WriteHeader(header); err != nil {
		return err
	}
	_, err := t.Write(text)
	return err
}

func (t *tree) addOpened(e *fsops.Entry, source, name string, header *tar.Header, stat *unix.Stat_t) error {
	identity := [2]uint64{stat.Dev, stat.Ino}
	if first, known := t.linked[identity]; known {
		header.Typeflag, header.Linkname = tar.TypeLink, first
		return t.WriteHeader(header)
	}
	fd, err := unix.Openat(e.Dir, e.Name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return fsops.PathError("open", source, err)
	}
	file := os.NewFile(uintptr(fd), source)
	defer file.Close()
	attributes, _ := fsops.ReadExtended(fd, func(name string) bool { return strings.HasPrefix(name, "user.") && name != ids.OwnerAttribute })
	header.PAXRecords = map[string]string{}
	for attribute, value := range attributes {
		header.PAXRecords["SCHILY.xattr."+attribute] = value
	}
	if fsops.IsDir(stat) {
		header.Typeflag, t.made[name] = tar.TypeDir, true
		if err := t.WriteHeader(header); err != nil {
			return err
		}
		return e.DescendIn(fd, func(child *fsops.Entry) error {
			return t.addEntry(child, path.Join(source, child.Name), path.Join(name, child.Name))
		})
	}
	if header.Typeflag, header.Size = tar.TypeReg, stat.Size; stat.Nlink > 1 {
		t.linked[identity] = header.Name
	}
	if err = t.WriteHeader(header); err == nil {
		_, err = io.CopyN(t, file, stat.Size)
	}
	if err != nil {
		return fmt.Errorf("copy %s: %w", source, err)
	}
	return nil
}
