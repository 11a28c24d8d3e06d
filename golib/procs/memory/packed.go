package memory

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/mountfd"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/vault/blocks"
)

// PackedFile is a file of stored processes, in the vault.
type PackedFile struct {
	path   string `stored:"path"`
	digest digest `stored:"digest"`
	// copied is false of a host's file that was written to before it could be stored, or that an earlier release left out.
	copied   bool          `stored:"copied"`
	data     blocks.File   `stored:"data"`
	mode     uint32        `stored:"mode"`
	modified unix.Timespec `stored:"modified"`
	// mark is what a file of a mount has in place of all but its path.
	mark mark `stored:"mark"`
}

// describe leaves out the data.
func (f *file) describe() (PackedFile, int64, error) {
	if f.inMount {
		return PackedFile{path: f.path, mark: f.mark()}, 0, nil
	}
	sum, stat, err := digestOf(f.fd)
	return PackedFile{path: f.path, digest: sum, copied: true, mode: stat.Mode & 0o777, modified: stat.Mtim}, stat.Size, err
}

// put stores the data of a file that has just been described.
func (p *PackedFile) put(w *blocks.Writer, f *file, size int64) (err error) {
	if !p.copied {
		return nil
	}
	p.data, err = w.PutOnce(p.digest, size, func() (blocks.File, error) {
		fd, err := reopen(f.fd)
		if err != nil {
			return blocks.File{}, err
		}
		defer unix.Close(fd)
		data, err := w.PutFile(fd, size)
		if err == nil && !hasDigest(fd, p.digest) {
			err = errors.New("the host is writing to it")
		}
		return data, err
	})
	return err
}

// matches reports whether a descriptor is of this file.
func (p *PackedFile) matches(fd int) bool {
	if p.mark.isSet {
		return p.mark.matches(fd)
	}
	return hasDigest(fd, p.digest)
}

// openIfSame gives -1 unless the path leads to a file with these contents.
func (p *PackedFile) openIfSame(root int, resolve uint64) int {
	place, err := fsops.Open2(root, p.path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: resolve | unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return -1
	}
	defer unix.Close(place)
	if !p.matches(place) {
		return -1
	}
	fd, _ := reopen(place)
	return fd
}

// open finds the file in a tree, or else makes it again.
func (p *PackedFile) open(r *blocks.Reader, tree Tree) (*file, error) {
	if fd := p.openIfSame(tree.Root(), unix.RESOLVE_IN_ROOT); fd >= 0 {
		tree.Pin()
		found := &file{fd: fd, tree: tree, path: p.path, fromHost: tree.FromHost(p.path), inMount: tree.InMount(p.path)}
		found.users.Store(1)
		return found, nil
	}
	if !p.copied && path.Clean(p.path) == p.path && tree.FromHost(p.path) && !tree.InMount(p.path) { // the sandbox may have replaced it
		if onHost := p.openIfSame(unix.AT_FDCWD, 0); onHost >= 0 {
			defer unix.Close(onHost)
			return p.remakeWith(func(fd int) error {
				stat, err := fsops.Stat(onHost, "")
				return errors.Join(err, fsops.CopyData(onHost, fd, stat.Size))
			})
		}
	}
	return p.remake(r)
}

func (p *PackedFile) remake(r *blocks.Reader) (*file, error) {
	if !p.copied {
		return nil, errNoCopy(p.path)
	}
	return p.remakeWith(func(fd int) error { return r.Fill(fd, p.data) })
}

// remakeWith makes the file on a read-only tmpfs of its own, which is mounted nowhere and ends with the file's last user.
// The kernel shows paths from the root of such a mount, so the file reads in /proc as it did, whatever the host has there now.
func (p *PackedFile) remakeWith(fill func(fd int) error) (*file, error) {
	made, err := share(*p, p.path, func() (int, error) {
		mount, err := mountfd.New("tmpfs", unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV)
		if err != nil {
			return -1, err
		}
		defer unix.Close(mount)
		fd, err := p.create(mount, fill)
		if err != nil {
			return -1, err
		}
		if err := mountfd.SetReadOnly(mount, 0); err != nil {
			unix.Close(fd)
			return -1, err
		}
		return fd, nil
	})
	if err != nil {
		return nil, fmt.Errorf("make the file %s again: %w", p.path, err)
	}
	return made, nil
}

// create gives a descriptor for reading: the kernel will not run a file that is open for writing.
func (p *PackedFile) create(mount int, fill func(fd int) error) (int, error) {
	name, deleted := strings.CutSuffix(p.path, procfs.Deleted)
	name = fsops.ProcPath(mount) + path.Clean("/"+name)
	if err := os.MkdirAll(path.Dir(name), 0o755); err != nil {
		return -1, err
	}
	fd, err := unix.Open(name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(fd)
	mode := p.mode & 0o777
	if mode == 0 {
		mode = 0o755
	}
	err = errors.Join(fill(fd), unix.Fchmod(fd, mode), unix.UtimesNano(name, []unix.Timespec{p.modified, p.modified}))
	if deleted && err == nil {
		err = unix.Unlink(name)
	}
	if err != nil {
		return -1, err
	}
	return reopen(fd)
}

// adopt makes the Files of open files, under the keys that later checkpoints will look for.
func adopt(list FileList) (*Files, error) {
	f := NewFiles(nil, nil)
	f.Finish()
	keep := func(key fileKey, held *file) {
		if f.byKey[key] == nil {
			held.users.Add(1)
			f.byKey[key] = held
		}
	}
	shown, err := list.keys()
	for _, held := range list {
		held.users.Add(1)
		f.others = append(f.others, held)
		if key, mapped := shown[held]; mapped {
			stat, statErr := fsops.Stat(held.fd, "")
			keep(fileKey{device: stat.Dev, inode: stat.Ino}, held)
			keep(key, held)
			err = errors.Join(err, statErr)
		}
	}
	if err != nil {
		f.Release()
		return nil, err
	}
	return f, nil
}

// keys gives what maps shows of each file. On overlayfs that depends on the kernel, so each is mapped here to find out.
func (list FileList) keys() (keys map[*file]fileKey, err error) {
	keys, at := map[*file]fileKey{}, map[int]*file{}
	for _, held := range list {
		probe, mapErr := unix.Mmap(held.fd, 0, pageSize, unix.PROT_NONE, unix.MAP_PRIVATE)
		if errors.Is(mapErr, unix.EBADF) { // one of HostFiles
			continue
		}
		if err = errors.Join(err, mapErr); mapErr == nil {
			defer func() { _ = unix.Munmap(probe) }()
			at[int(uintptr(unsafe.Pointer(&probe[0])))] = held
		}
	}
	maps, readErr := procfs.ReadMaps(os.Getpid())
	for _, m := range maps {
		if held := at[m.Start]; held != nil {
			keys[held] = fileKey{m.Device, m.Inode, strings.Clone(m.Path)}
		}
	}
	return keys, errors.Join(err, readErr)
}
