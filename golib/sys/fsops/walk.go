package fsops

import (
	"encoding/binary"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Visit is called for each entry of a directory, and its first error ends the listing. It goes into a subdirectory by
// calling Descend. So it chooses what to skip, what to do before and after the children, and which errors to pass over.
type Visit func(e *Entry) error

// Entry is a name that a walk has come to. The walk makes no system call on it unasked.
type Entry struct {
	Dir  int // the directory that has it, borrowed
	Name string
	// These two are what the listing says. Some file systems give no types there.
	Inode       uint64
	ListedAsDir bool

	parent  *Entry
	options *WalkOptions
}

// WalkOptions hold for all of a walk.
type WalkOptions struct {
	// Sorted visits the entries of a directory by name, and not in the order of its listing.
	Sorted bool
	// Explain, unless it is nil, replaces the error of a stat, an open or a listing that the walk has made.
	Explain func(e *Entry, err error) error
}

// Top gives the entry at which a walk starts.
func (o WalkOptions) Top(dir int, name string) *Entry {
	return &Entry{Dir: dir, Name: name, options: &o}
}

// Top starts a walk with no options.
func Top(dir int, name string) *Entry { return WalkOptions{}.Top(dir, name) }

// Each visits the entries of an open directory, which is the top of the walk.
func Each(dir int, visit Visit) error { return Top(dir, ".").DescendIn(dir, visit) }

// Walk visits everything under an open directory, parents first.
func Walk(dir int, visit func(path string, stat *unix.Stat_t) error) error {
	var all Visit
	all = func(e *Entry) error {
		stat, err := e.Stat()
		if err == nil {
			err = visit(e.Path(), &stat)
		}
		if err != nil || !IsDir(&stat) {
			return err
		}
		return e.Descend(all)
	}
	return Each(dir, all)
}

// Path is relative to the top, whose own is empty. It is not kept, since the paths of a deep tree add up to a lot.
func (e *Entry) Path() string {
	names := make([]string, 0, 16)
	for ; e.parent != nil; e = e.parent {
		names = append(names, e.Name)
	}
	slices.Reverse(names)
	return strings.Join(names, "/")
}

// Stat describes the entry as it is now.
func (e *Entry) Stat() (unix.Stat_t, error) {
	stat, err := Stat(e.Dir, e.Name)
	return stat, e.explain(err)
}

// Descend opens a directory, and visits its entries.
func (e *Entry) Descend(visit Visit) error {
	dir, err := OpenDir(e.Dir, e.Name)
	if err != nil {
		return e.explain(err)
	}
	defer Close(dir)
	return e.DescendIn(dir, visit)
}

// DescendIn is Descend for a directory that the caller has open. It reads the whole listing first, so visit may change it.
func (e *Entry) DescendIn(dir int, visit Visit) error {
	children, err := e.children(dir)
	if err != nil {
		return e.explain(err)
	}
	if e.options.Sorted {
		slices.SortFunc(children, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	}
	for i := range children {
		if err := visit(&children[i]); err != nil {
			return err
		}
	}
	return nil
}

func (e *Entry) children(dir int) (children []Entry, err error) {
	const sizeAt, typeAt, nameAt = 16, 18, 19 // in struct linux_dirent64
	err = list(dir, func(records []byte) {
		for len(records) > 0 {
			inode, size := binary.NativeEndian.Uint64(records), binary.NativeEndian.Uint16(records[sizeAt:])
			if name := unix.ByteSliceToString(records[nameAt:size]); inode != 0 && name != "." && name != ".." {
				children = append(children, Entry{dir, name, inode, records[typeAt] == unix.DT_DIR, e, e.options})
			}
			records = records[size:]
		}
	})
	return children, err
}

func (e *Entry) explain(err error) error {
	if err == nil || e.options.Explain == nil {
		return err
	}
	return e.options.Explain(e, err)
}
