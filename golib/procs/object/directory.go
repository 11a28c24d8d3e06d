package object

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/refusal"
	"deltabox/golib/sys/procfs"
)

func init() { kinds = append(kinds, kind{claims: isViewDirectory, capture: captureDirectory}) }

// listing is a directory that has been read, in part or to its end. An offset in an overlay's directory
// means nothing on another mount, so it is recorded by names.
type listing struct {
	viewFile `stored:"viewFile"`
	owner    refusal.Subject `stored:"owner"`
	// due is true of the names that are still to come, and false of those that have been given.
	// A name that it lacks was made meanwhile, or was left out of a restore's list, and is not to come.
	due map[string]bool `stored:"due"`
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
		c.set.bound, c.set.tied = true, c.set.tied || len(l.due) > 0
		return nil
	})
	return l, nil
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
	unwanted, err := l.resume(fd)
	if len(unwanted) == 0 || r.irrevocable {
		return unlessFailed(fd, err)
	}
	// Other layers, or another store, give another order.
	unix.Close(fd)
	fd = -1
	err = r.scope.Tree.ListWithout(l.path, unwanted, func() (err error) {
		if fd, err = l.viewFile.rebuild(r); err == nil {
			unwanted, err = l.resume(fd)
		}
		return err
	})
	if errors.Is(err, unix.EROFS) || err == nil && len(unwanted) > 0 {
		err = l.owner.Refuse("read part of the directory %s, whose entries have changed their order", l.path)
	}
	return unlessFailed(fd, err)
}

// resume seeks to the first name that is due. If others follow it, it gives all the names that are not.
func (l *listing) resume(fd int) (unwanted []string, err error) {
	entries, err := readEntries(fd)
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", l.path, err)
	}
	first := slices.IndexFunc(entries, func(entry dirent) bool { return l.due[entry.name] && !entry.isDots() })
	if first < 0 {
		first = len(entries)
	}
	// Nothing can hide the dots, so they come if their place allows.
	for first > 0 && l.due[entries[first-1].name] {
		first--
	}
	if slices.ContainsFunc(entries[first:], func(entry dirent) bool { return !l.due[entry.name] && !entry.isDots() }) {
		for _, entry := range entries {
			if !l.due[entry.name] && !entry.isDots() {
				unwanted = append(unwanted, entry.name)
			}
		}
	}
	var offset int64
	if first > 0 {
		offset = entries[first-1].next
	}
	if _, err := unix.Seek(fd, offset, io.SeekStart); err != nil {
		return nil, fmt.Errorf("seek in %s: %w", l.path, err)
	}
	return unwanted, nil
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
