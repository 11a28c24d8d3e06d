package object

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/helper/procfs"
	"deltabox/golib/helper/refusal"
)

func init() { kinds = append(kinds, kind{claims: isViewDirectory, capture: captureDirectory}) }

// listing is a directory that has been read, in part or to its end. An offset in an overlay's directory
// means nothing on another mount, so it is recorded by names.
type listing struct {
	viewFile
	owner refusal.Subject
	// due is true of the names that are still to come, and false of those that have been given.
	// Whether a reader sees a name that was made or removed meanwhile is unspecified.
	due map[string]bool
}

func isViewDirectory(d *descriptor) bool {
	return d.onView && d.linked && d.is(unix.S_IFDIR) && !d.pathOnly()
}

func captureDirectory(c *capturer, d *descriptor) (object, error) {
	file := viewFile{nameOf(d)}
	if file.position == 0 {
		return &file, nil
	}
	file.position = 0
	l := &listing{viewFile: file, owner: d.owner.Subject, due: map[string]bool{}}
	c.afterwards(func() error {
		err := l.record(d.local())
		if _, seeking := unix.Seek(d.local(), d.position(), io.SeekStart); err != nil || seeking != nil {
			return fmt.Errorf("list %s: %w", d.link, errors.Join(err, seeking))
		}
		if len(l.due) == 0 {
			return nil
		}
		// To merge its layers would change its order.
		c.noteOpenFile(driver.OpenFile{Path: d.link, Inode: d.stat.Ino})
		c.set.tied = true
		c.lastly = append(c.lastly, func() error { return l.rehearse(d) })
		return nil
	})
	return l, nil
}

// rehearse finds out now whether a new list can be resumed. The next mount has the same layers, and so the same order.
func (l *listing) rehearse(d *descriptor) error {
	fd, err := reopenQuietly(d.local())
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return l.resume(fd, false)
}

// record reads through the process's own description, which has the list as it was when the reading began.
func (l *listing) record(fd int) error {
	rest, err := readEntries(fd)
	if err != nil || len(rest) == 0 {
		return err
	}
	if _, err := unix.Seek(fd, 1, io.SeekStart); err != nil { // at zero, overlayfs would make the list anew
		return err
	}
	all, err := readEntries(fd)
	for _, entry := range all {
		l.due[entry.name] = false
	}
	for _, entry := range rest {
		l.due[entry.name] = true
	}
	return err
}

func (l *listing) rebuild(r *rebuilder) (int, error) {
	fd, err := l.viewFile.rebuild(r)
	if err != nil {
		return -1, err
	}
	return unlessFailed(fd, l.resume(fd, r.irrevocable))
}

func (l *listing) resume(fd int, mayRepeat bool) error {
	entries, err := readEntries(fd)
	if err != nil {
		return fmt.Errorf("list %s: %w", l.path, err)
	}
	first, found := l.firstDue(entries, true)
	if !found {
		first, found = l.firstDue(entries, false)
	}
	if !found && !mayRepeat {
		return refusal.Passing(l.owner.Refuse("read part of the directory %s, whose entries have changed their order", l.path))
	}
	if first == len(entries) {
		return nil
	}
	var offset int64
	if first > 0 {
		offset = entries[first-1].next
	}
	if _, err := unix.Seek(fd, offset, io.SeekStart); err != nil {
		return fmt.Errorf("seek in %s: %w", l.path, err)
	}
	return nil
}

// firstDue finds the entry from which on come all the names that are due, and reports that none
// which has been given does.
func (l *listing) firstDue(entries []dirent, withDots bool) (first int, found bool) {
	first = len(entries)
	for i, entry := range entries {
		switch due, known := l.due[entry.name]; {
		case !known || entry.isDots() && !withDots:
		case due:
			first = min(first, i)
		case i > first:
			return first, false
		}
	}
	return first, true
}

type dirent struct {
	name  string
	inode uint64
	next  int64 // the offset of the entry after it
	kind  byte  // DT_DIR and so on
}

func (e dirent) isDots() bool { return e.name == "." || e.name == ".." }

// readEntries lists a directory from its offset on.
func readEntries(fd int) (entries []dirent, err error) {
	buffer, _ := windows.Get().(*[window]byte)
	defer windows.Put(buffer)
	for {
		n, err := unix.Getdents(fd, buffer[:])
		if n <= 0 {
			return entries, err
		}
		for rest := buffer[:n]; len(rest) > 0; {
			size := binary.NativeEndian.Uint16(rest[16:])
			entries = append(entries, dirent{
				inode: binary.NativeEndian.Uint64(rest), next: int64(binary.NativeEndian.Uint64(rest[8:])),
				kind: rest[18], name: procfs.CString(rest[19:size]),
			})
			rest = rest[size:]
		}
	}
}
