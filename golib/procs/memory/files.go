package memory

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/copyout"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/procfs"
)

// Tree is the mounts that a generation runs on.
type Tree interface {
	Root() int
	// Pin keeps the mounts joined after they are left, so that mapped files keep their paths.
	Pin()
	Unpin()
	// Holds is true of its own mounts.
	Holds(mountID uint64) bool
	// FromHost is true of a path in a directory that the host can change.
	FromHost(path string) bool
	// InMount is true of a path in a mount that the user gave. No checkpoint has a copy of such a file.
	InMount(path string) bool
	Mutability(path string) copyout.Mutability
	// OpenWritten opens a file that has been written since the tree was mounted.
	OpenWritten(path string) (int, error)
}

// file is a privately mapped file, or a program. It is opened the first time it is seen: then its
// path is on the present mounts, and later the path may name another file without maps saying so.
type file struct {
	fd       int
	tree     Tree   // nil unless it is on a tree's mounts
	path     string // when it was opened
	fromHost bool
	inMount  bool
	shared   any // its key in sharedFiles
	users    atomic.Int32
}

// opened takes over a descriptor of a file that a tree shows.
func (f *file) opened(fd int, tree Tree) *file {
	f.fd, f.path = fd, pathOf(fd)
	f.fromHost, f.inMount = tree.FromHost(f.path), tree.InMount(f.path)
	return f
}

func pathOf(fd int) string {
	path, _ := procfs.Link(os.Getpid(), "fd/"+strconv.Itoa(fd))
	return path
}

// sharedFiles has the files that are on no tree's mounts, for as long as any checkpoint holds them.
var sharedFiles sync.Map

// share holds the file with a key, which is a fileKey or a mountedKey for one of the host's. It calls open if there is none.
func share(key any, path string, open func() (int, error)) (*file, error) {
	known, _ := sharedFiles.Load(key)
	for f, is := known.(*file); is; {
		if users := f.users.Load(); users == 0 {
			break
		} else if f.users.CompareAndSwap(users, users+1) {
			return f, nil
		}
	}
	fd, err := open()
	if err != nil {
		return nil, err
	}
	f := &file{fd: fd, path: path, shared: key}
	_, f.fromHost = key.(fileKey)
	if _, f.inMount = key.(mountedKey); f.inMount {
		f.fromHost = true
	}
	f.users.Store(1)
	sharedFiles.Store(key, f)
	return f, nil
}

func (f *file) release() {
	if f.users.Add(-1) == 0 {
		if fsops.Close(f.fd); f.tree != nil {
			f.tree.Unpin()
		}
		sharedFiles.CompareAndDelete(f.shared, f)
	}
}

type fileKey struct {
	device, inode uint64
	path          string // empty for a program
}

func keyOf(m procfs.Mapping) fileKey { return fileKey{m.Device, m.Inode, m.Path} }

// Files is the mapped files of one checkpoint.
type Files struct {
	byKey      map[fileKey]*file
	places     map[place]Tree
	lastWrites []lastWrite
	others     []*file // held under no key
	users      atomic.Int32

	// These are what the processes map through the mounts that they ran on, which they may be staying on.
	present   map[fileKey]*presentFile
	presentAt map[place]*presentFile
	staying   bool
	stayedOn  Tree

	// These matter only while the checkpoint is taken.
	earlier         *Files
	tree            Tree
	fresh, tied     bool
	deletedPrograms map[*presentFile]int // with a process that runs each
}

// NewFiles starts a checkpoint's files. earlier, which may be nil, is those of the checkpoint that
// the processes last went through: everything mapped from older mounts is there.
func NewFiles(earlier *Files, tree Tree) *Files {
	files := &Files{
		byKey: map[fileKey]*file{}, places: map[place]Tree{}, earlier: earlier, tree: tree,
		present: map[fileKey]*presentFile{}, presentAt: map[place]*presentFile{}, deletedPrograms: map[*presentFile]int{},
	}
	files.users.Store(1)
	return files
}

// HasNew reports a file that needs mounts which never change again: the present ones, or those of its saved copy.
func (f *Files) HasNew() bool { return f.fresh }

// Finish ends the recording.
func (f *Files) Finish() {
	if f.earlier, f.tree = nil, nil; !f.staying {
		f.present, f.presentAt = nil, nil
	}
}

// Hold adds a user. It and Release accept nil.
func (f *Files) Hold() *Files {
	if f != nil {
		f.users.Add(1)
	}
	return f
}

// Release drops a user.
func (f *Files) Release() {
	if f == nil || f.users.Add(-1) > 0 {
		return
	}
	for _, held := range f.byKey {
		held.release()
	}
	for _, held := range f.others {
		held.release()
	}
	for _, tree := range f.places {
		tree.Unpin()
	}
}

// find gives nil if the file is new and open cannot reach it.
func (f *Files) find(key fileKey, open func() (int, error)) (*file, error) {
	if known := f.byKey[key]; known != nil {
		return known, nil
	}
	if f.tree == nil {
		return f.recorded(key)
	}
	var found *file
	if f.earlier != nil {
		found = f.earlier.byKey[key]
	}
	if found == nil {
		fd, err := open()
		if err != nil || fd < 0 {
			return nil, err
		}
		if found = new(file).opened(fd, f.tree); !f.staying {
			found.tree, f.fresh = f.tree, true
			f.tree.Pin()
		}
	}
	key.path = strings.Clone(key.path) // or it would keep the whole text of maps alive
	f.list(key, found)
	return found, nil
}

// recorded looks among the files of a finished checkpoint. The host may have moved or removed one since.
func (f *Files) recorded(key fileKey) (found *file, _ error) {
	for other, held := range f.byKey {
		if other.device == key.device && other.inode == key.inode && other.path != "" {
			if found != nil && found != held {
				return nil, fmt.Errorf("the mapped file %s cannot be told from another", key.path)
			}
			found = held
		}
	}
	if found == nil && !strings.HasSuffix(key.path, procfs.Deleted) {
		return nil, fmt.Errorf("the mapped file %q is not among the checkpoint's", key.path)
	}
	return found, nil
}

func identifyProgram(pid int) (fileKey, place, error) { return identify(procfs.Path(pid, "exe")) }

func identify(program string) (fileKey, place, error) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, program, 0, unix.STATX_INO|unix.STATX_MNT_ID, &stat)
	key := fileKey{device: unix.Mkdev(stat.Dev_major, stat.Dev_minor), inode: stat.Ino}
	return key, place{device: key.device, inode: key.inode, mount: stat.Mnt_id}, fsops.PathError("find the program", program, err)
}

func (f *Files) program(pid int) (*file, error) {
	key, at, err := identifyProgram(pid)
	if err != nil {
		return nil, err
	}
	if p := f.needingCopy(at); p != nil {
		return p.savedCopy, nil
	}
	f.keepMounts(at)
	return f.find(key, func() (int, error) { return procfs.Open(pid, "exe", unix.O_RDONLY) })
}

// mapped gives nil for a file that was deleted before it was first seen: only real root can open those.
func (f *Files) mapped(m procfs.Mapping) (*file, error) {
	if isMemfd(m) {
		return nil, nil //nolint:nilnil // its pages are all kept
	}
	if p := f.needingCopy(placeOf(m)); p != nil {
		return p.savedCopy, nil
	}
	f.keepMounts(placeOf(m))
	return f.find(keyOf(m), func() (int, error) {
		if f.isDeleted(m) {
			return -1, nil
		}
		fd, _, err := openMapped(f.tree, m.Paths(), unix.O_RDONLY|unix.O_NONBLOCK)
		return fd, err
	})
}

// isDeleted is for a mapping that was made through the present mounts.
func (f *Files) isDeleted(m procfs.Mapping) bool {
	if marked := strings.HasSuffix(m.Path, procfs.Deleted); marked || !m.Nested {
		return marked
	}
	fd, _, err := openMapped(f.tree, m.Paths(), unix.O_PATH)
	if err != nil {
		return true
	}
	defer unix.Close(fd)
	stat, err := fsops.Stat(fd, "")
	// With xino, the outer overlay numbers its layers in the highest bits.
	return err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || uint32(stat.Ino) != uint32(m.Inode)
}

// openMapped opens the first of the paths that it can.
func openMapped(tree Tree, paths []string, flags uint64) (fd int, path string, err error) {
	how := unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS}
	for _, path = range paths {
		if fd, err = fsops.Open2(tree.Root(), path, &how); err == nil {
			return fd, path, nil
		}
	}
	return -1, path, fmt.Errorf("reach a mapped file: %w", err)
}
