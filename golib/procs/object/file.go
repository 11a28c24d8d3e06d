package object

import (
	"fmt"
	"io"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/procs/refusal"
	"deltabox/golib/sys/ptrace"
)

func init() {
	kinds = append(kinds,
		kind{claims: isViewFile, capture: captureViewFile},
		kind{claims: isKernelFile, capture: captureKernelFile},
	)
}

// namedFile is a file that is opened again by its path.
type namedFile struct {
	path     string `stored:"path"`
	flags    int    `stored:"flags"`
	position int64  `stored:"position"`
	// atEnd is true of a file of the kernel's that has been read whole. In a restore its text may be longer.
	atEnd bool `stored:"atEnd"`
}

func (f *namedFile) rebuild(r *rebuilder) (int, error) {
	fd, err := f.open(r.scope)
	if err != nil || f.position == 0 {
		return fd, err
	}
	if _, err := unix.Seek(fd, f.position, io.SeekStart); err != nil {
		unix.Close(fd)
		return -1, fmt.Errorf("seek in %s: %w", f.path, err)
	}
	if f.atEnd {
		skipRest(fd)
	}
	return fd, nil
}

func (f *namedFile) open(scope *Scope) (int, error) {
	// What lies under /proc/sys and /proc/sysvipc depends on the namespaces of whoever opens it.
	if !strings.HasPrefix(f.path, "/proc/sys") {
		return openIn(scope.Tree, f.path, f.flags)
	}
	var b ptrace.Batch
	opened := b.Call("open "+f.path+" again", unix.SYS_OPEN, b.String(f.path), f.flags|unix.O_CLOEXEC)
	if err := scope.Init.Run(&b); err != nil {
		return -1, err
	}
	return takeFromInit(scope, b.Result(opened))
}

func skipRest(fd int) {
	buffer, _ := windows.Get().(*[window]byte)
	defer windows.Put(buffer)
	for n := 1; n > 0; {
		n, _ = unix.Read(fd, buffer[:])
	}
}

func nameOf(d *descriptor) namedFile {
	flags := d.flags & reopenFlags
	if d.is(unix.S_IFREG) {
		flags &^= unix.O_DIRECTORY // O_TMPFILE leaves it set
	}
	return namedFile{path: d.link, flags: flags, position: d.position()}
}

// Unread is a descriptor of a file of the kernel's that is at its start.
type Unread struct {
	FD          int
	Path        string
	CloseOnExec bool
}

// Unread gives those of a process.
func (s *Set) Unread(process int) (all []Unread) {
	for _, entry := range s.processes[process].slots {
		if file, is := entry.object.(*namedFile); is && file.position == 0 && file.flags&unix.O_PATH == 0 {
			all = append(all, Unread{entry.fd, file.path, entry.closeOnExec})
		}
	}
	return all
}

// viewFile is a regular file of the view, or an O_PATH descriptor of anything in it.
type viewFile struct {
	namedFile `stored:"namedFile"`
}

func (*viewFile) livesOnMount() {}

func isViewFile(d *descriptor) bool {
	return d.onView && d.linked && (d.is(unix.S_IFREG) || d.pathOnly())
}

func captureViewFile(c *capturer, d *descriptor) (object, error) {
	if d.is(unix.S_IFREG) {
		c.noteOpenFile(driver.OpenFile{Path: d.link, Inode: d.stat.Ino, Writable: d.flags&unix.O_ACCMODE != unix.O_RDONLY})
	}
	return &viewFile{nameOf(d)}, nil
}

// isKernelFile is true of the files of /proc and /sys, the directories of /dev, and the devices that keep no state.
func isKernelFile(d *descriptor) bool {
	if d.onView || !d.linked {
		return false
	}
	const memoryDevices = 1 // null, zero, full, random, urandom
	return d.pathOnly() || d.is(unix.S_IFDIR) || d.is(unix.S_IFREG) ||
		d.is(unix.S_IFCHR) && unix.Major(d.stat.Rdev) == memoryDevices
}

func captureKernelFile(_ *capturer, d *descriptor) (object, error) {
	if strings.Contains(d.link, "/fdinfo/") || strings.Contains(d.link, "/fd/") || strings.Contains(d.link, "/map_files/") {
		// It would have to be opened again after the very descriptor tables that it is part of.
		return nil, refusal.Transient(d.refuse("which describes another descriptor or mapping"))
	}
	file := nameOf(d)
	if d.is(unix.S_IFREG) && file.position > 0 {
		// A read into no memory takes nothing, and fails if there is anything to take.
		n, _, errno := unix.Syscall(unix.SYS_READ, uintptr(d.local()), 0, 1)
		file.atEnd = n == 0 && errno == 0
	}
	return &file, nil
}
