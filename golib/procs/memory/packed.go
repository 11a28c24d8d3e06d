package memory

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/vault/blocks"
)

// PackedFile is a mapped file as another program can find it: the host's at the same path, or else a copy.
type PackedFile struct {
	path   string      `stored:"path"`
	digest digest      `stored:"digest"`
	copied bool        `stored:"copied"`
	data   blocks.File `stored:"data"`
}

type digest [sha256.Size]byte

// digests remembers those of files by all that shows a change.
var digests sync.Map

func digestOf(fd int) (sum digest, size int64, err error) {
	stat, err := fsops.Stat(fd, "")
	if err != nil || !fsops.IsRegular(&stat) {
		return sum, 0, errors.Join(err, unix.EINVAL)
	}
	// Without the device, a file is one with itself seen through any overlay.
	key := [...]int64{int64(stat.Ino), stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()}
	if known, is := digests.Load(key); is {
		sum, _ = known.(digest)
		return sum, stat.Size, nil
	}
	file, err := os.Open(fsops.ProcPath(fd))
	if err != nil {
		return sum, 0, err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return sum, 0, err
	}
	sum = digest(hash.Sum(nil))
	digests.Store(key, sum)
	return sum, stat.Size, nil
}

// openIfSame gives -1 unless the path leads to a file with these contents.
func (p *PackedFile) openIfSame(root int, resolve uint64) int {
	place, err := fsops.Open2(root, p.path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: resolve | unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return -1
	}
	defer unix.Close(place)
	if sum, _, err := digestOf(place); err != nil || sum != p.digest {
		return -1
	}
	fd, _ := unix.Open(fsops.ProcPath(place), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	return fd
}

// Pack describes the files, and stores those that are not the host's. fromHost says which paths may be.
func (list FileList) Pack(w *blocks.Writer, fromHost func(path string) bool) ([]PackedFile, error) {
	all := make([]PackedFile, len(list))
	for i, f := range list {
		p := &all[i]
		var size int64
		var err error
		if p.path, err = procfs.Link(os.Getpid(), "fd/"+strconv.Itoa(f.fd)); err == nil {
			p.digest, size, err = digestOf(f.fd)
		}
		onHost := -1
		if err == nil && fromHost(p.path) {
			onHost = p.openIfSame(unix.AT_FDCWD, 0)
			fsops.Close(onHost)
		}
		if p.copied = onHost < 0; p.copied && err == nil {
			p.data, err = w.PutFile(f.fd, size)
		}
		if err != nil {
			return nil, fmt.Errorf("store the mapped file %s: %w", p.path, err)
		}
	}
	return all, nil
}

// Reopen finds or makes the files in a tree that serves nothing else, and so may be changed.
func Reopen(r *blocks.Reader, tree Tree, all []PackedFile, fromHost func(path string) bool) (*Files, FileList, error) {
	files := NewFiles(nil, tree)
	defer files.Finish()
	var list, distinct FileList
	var err error
	for i := 0; i < len(all) && err == nil; i++ {
		// A program is mapped as well.
		same := slices.IndexFunc(all[:i], func(p PackedFile) bool { return p.path == all[i].path && p.digest == all[i].digest })
		if same >= 0 {
			list = append(list, list[same])
			continue
		}
		var fd int
		if fd, err = all[i].reopen(r, tree.Root(), fromHost); err == nil {
			tree.Pin()
			list = append(list, &file{fd: fd, tree: tree})
			distinct = append(distinct, list[i])
		}
	}
	// Only now are the names settled: a later file may have replaced an earlier one.
	if err = errors.Join(err, files.adopt(distinct)); err != nil {
		files.Release()
		return nil, nil, err
	}
	return files, list, nil
}

func (p *PackedFile) reopen(r *blocks.Reader, root int, fromHost func(string) bool) (int, error) {
	if fd := p.openIfSame(root, unix.RESOLVE_IN_ROOT); fd >= 0 {
		return fd, nil
	}
	fill := func(fd int) error { return r.Fill(fd, p.data) }
	if !p.copied {
		onHost := -1
		if path.Clean(p.path) == p.path && fromHost(p.path) {
			onHost = p.openIfSame(unix.AT_FDCWD, 0)
		}
		if onHost < 0 {
			return -1, fault.New(fault.HostUnsupported,
				"the checkpoint was made on another base: its processes use %s, which is missing or different here", p.path)
		}
		defer unix.Close(onHost)
		fill = func(fd int) error {
			stat, err := fsops.Stat(onHost, "")
			return errors.Join(err, fsops.CopyData(onHost, fd, stat.Size))
		}
	}
	fd, err := p.create(root)
	if err == nil {
		defer unix.Close(fd)
		err = fill(fd)
	}
	if err != nil {
		return -1, fmt.Errorf("make the mapped file %s again: %w", p.path, err)
	}
	// The kernel will not run a file that is open for writing.
	return unix.Open(fsops.ProcPath(fd), unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

// create makes an empty file: at its path if it can, since programs look for themselves in /proc.
func (p *PackedFile) create(root int) (int, error) {
	const flags, mode = unix.O_RDWR | unix.O_CLOEXEC, 0o755
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS}
	if dir, err := fsops.Open2(root, path.Dir(p.path), &how); err == nil {
		defer unix.Close(dir)
		if name := path.Base(p.path); !strings.HasSuffix(name, procfs.Deleted) && name != "/" {
			_ = unix.Unlinkat(dir, name, 0)
			if fd, err := unix.Openat(dir, name, flags|unix.O_CREAT|unix.O_EXCL, mode); err == nil {
				return fd, nil
			}
		}
	}
	name := ".mapped-" + fmt.Sprintf("%x", p.digest[:8]) + strconv.Itoa(len(p.path))
	_ = unix.Unlinkat(root, name, 0)
	return unix.Openat(root, name, flags|unix.O_CREAT|unix.O_EXCL, mode)
}

// adopt takes over open files, under the keys that later checkpoints will look for.
func (f *Files) adopt(list FileList) error {
	keep := func(key fileKey, held *file) {
		if f.byKey[key] == nil {
			held.users.Add(1)
			f.byKey[key] = held
		}
	}
	shown, err := list.keys()
	for _, held := range list {
		keep(fileKey{inode: uint64(held.fd)}, held) // no file has device zero, so this only holds it
		stat, statErr := fsops.Stat(held.fd, "")
		keep(fileKey{device: stat.Dev, inode: stat.Ino}, held)
		keep(shown[held], held)
		err = errors.Join(err, statErr)
	}
	return err
}

// keys gives what maps shows of each file. On overlayfs that depends on the kernel, so each is mapped here to find out.
func (list FileList) keys() (keys map[*file]fileKey, err error) {
	keys, at := map[*file]fileKey{}, map[int]*file{}
	for _, held := range list {
		probe, mapErr := unix.Mmap(held.fd, 0, pageSize, unix.PROT_NONE, unix.MAP_PRIVATE)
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
