// Package copyout makes layers out of an upper directory that stays in use. Each holds what has changed since the last.
package copyout

import (
	"errors"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/layer"
	"deltabox/golib/sys/fsops"
)

// lookWeight is about how many bytes can be copied in the time that looking at one entry takes.
const lookWeight = 2 << 10

// ErrTooMuch says that a scan has used up its budget.
var ErrTooMuch = errors.New("too much has been written to copy it")

// Manifest describes an entry of an upper directory, and all under it, at one instant.
type Manifest struct {
	Stamp
	whiteout bool
	// doubtful says that it can change from here on and keep its stamp.
	doubtful bool
	// beside says that the layers have an earlier state of this file, and that the caller keeps the rest.
	beside bool
	// covers is true of a directory that hides what the lower layers have at its path.
	covers   bool
	children map[string]*Manifest
	watch    int32 // of a directory, or zero
	// Only the root has these: about how many entries there are, and the paths that can change with no event.
	entries int
	unheard []string

	// due says that the new layer needs it, and fresh that this directory takes the place of the last copy.
	due, fresh bool
}

func (m *Manifest) isDir() bool { return m != nil && m.is(unix.S_IFDIR) }

// Upper is an upper directory whose sandbox is stopped.
type Upper struct {
	FD int
	// Overlay is the root of its mount.
	Overlay int
	// Last describes it as of the last layer that was made of it, and is nil if none was.
	Last *Manifest
	// Copies opens the stack that has those layers on top.
	Copies func() (layer.Dir, error)
	// Mapped are the inodes that processes have mapped for writing. A page that is dirty already changes unseen.
	Mapped map[uint64]bool
	Times  Times
	// Beside is asked about each regular file at whose path the layers can still show one. It is true of those that it keeps itself.
	Beside func(path string, stat *unix.Stat_t) (bool, error)
	// Watch, unless it is nil, saves looking at most entries. Open are the paths of the files that can change with no event.
	Watch *Watch
	Open  []string
	// Relinked says that a file may have changed under a name that it does not have now, so that no event has named it.
	Relinked bool
	// Budget, unless it is nil, is the weight that may still be spent on looking and on copying.
	Budget *int64
}

// Changes is how an upper directory differs from its last manifest.
type Changes struct {
	// Manifest is the next Upper.Last.
	Manifest *Manifest

	Upper
	begun     unix.Timespec
	copies    layer.Dir
	dueLinked map[uint64]bool // inodes of which one name is due
	suspects  suspects        // nil if all are
	entries   int
	unheard   []string
}

// IsWorthWatching accepts nil.
func (m *Manifest) IsWorthWatching() bool { return m != nil && m.entries >= worthWatching }

// Scan finds the changes.
func Scan(upper Upper) (*Changes, error) {
	upper.Last.clearDue()
	c := &Changes{Upper: upper, dueLinked: map[uint64]bool{}, unheard: slices.Clone(upper.Open)}
	defer func() { c.copies.Close() }()
	c.begun = clock(unix.CLOCK_REALTIME_COARSE)
	c.findSuspects()
	var err error
	if c.Manifest, err = c.scan(upper.FD, ".", "", upper.Last, position{heard: c.suspects != nil}); err != nil {
		return nil, err
	}
	if len(c.dueLinked) > 0 && c.suspects != nil { // the other names may be anywhere
		upper.Relinked = true
		return Scan(upper)
	} else if len(c.dueLinked) > 0 {
		c.joinLinks(c.Manifest)
	}
	if c.Manifest.entries, c.Manifest.unheard = c.entries, c.unheard; c.suspects != nil {
		c.Manifest.entries = upper.Last.entries
	}
	if c.Watch != nil {
		c.Watch.since = c.Manifest
	}
	return c, nil
}

func (c *Changes) findSuspects() {
	if c.Watch == nil {
		return
	}
	heard, since := c.Watch.take(), c.Watch.since
	if c.Watch.since = nil; heard == nil || since == nil || since != c.Last || c.Relinked {
		return
	}
	for _, path := range slices.Concat(c.Last.unheard, c.Open) {
		heard.suspect(c.Last, path)
	}
	c.suspects = heard
}

// clearDue lets the next manifest share the entries of this one.
func (m *Manifest) clearDue() {
	if m != nil && m.due {
		m.due, m.fresh = false, false
		for _, child := range m.children {
			child.clearDue()
		}
	}
}

// Any reports whether there is a layer to make.
func (c *Changes) Any() bool { return c.Manifest.due }

// Force has there be a layer, if only of the root's attributes.
func (c *Changes) Force() { c.Manifest.due = true }

func (c *Changes) spend(weight int64) error {
	if c.Budget == nil {
		return nil
	}
	if *c.Budget -= weight; *c.Budget < 0 {
		return ErrTooMuch
	}
	return nil
}

// position is what an entry's directories do to it.
type position struct {
	// covered says that one of them hides the lower layers, and cutOff that its copy is about to hide the earlier copies too.
	covered, cutOff bool
	// heard says that it is the entry that the last scan saw there, and that the suspects are all that has changed in it.
	heard bool
	watch int32 // of its directory
}

// scan describes an entry of dir, whose path is prefix. last is nil if the copies lack it.
func (c *Changes) scan(dir int, name, prefix string, last *Manifest, at position) (*Manifest, error) {
	stat, err := fsops.Stat(dir, name)
	if err != nil {
		return nil, err
	}
	m, err := c.describe(dir, prefix+name, &stat, last, at)
	if c.entries++; err == nil && c.Watch != nil && name != "." && (m.doubtful || m.beside || !m.isDir() && m.links > 1) {
		c.unheard = append(c.unheard, prefix+name)
	}
	if err == nil && m.isDir() {
		if name != "." {
			prefix += name + "/"
		}
		err = fsops.InDir(dir, name, func(own int) error { return c.scanDir(own, name, prefix, m, last, at) })
	}
	if err != nil || !m.due {
		return m, err
	}
	if !m.isDir() && m.links > 1 {
		c.dueLinked[m.inode] = true
	}
	return m, c.spend(layer.Weight(&stat))
}

// describe leaves out what is under a directory.
func (c *Changes) describe(dir int, path string, stat *unix.Stat_t, last *Manifest, at position) (m *Manifest, err error) {
	if layer.IsWhiteout(stat) { // they are links to one inode, whose stamp tells nothing
		return &Manifest{whiteout: true, due: last == nil || !last.whiteout}, nil
	}
	m = &Manifest{Stamp: StampOf(stat)}
	regular := fsops.IsRegular(stat)
	mapped := regular && c.Mapped[stat.Ino]
	m.doubtful = mapped || regular && c.Times.Untimed || !c.Times.Fine && m.isSince(c.begun)
	m.due = last == nil || last.beside || last.Stamp != m.Stamp
	if !m.due && !last.doubtful && !mapped {
		return m, nil
	}
	if regular && !at.cutOff {
		if m.beside, err = c.Beside(path, stat); m.beside || err != nil {
			m.due = false
			return m, err
		}
	}
	if m.due {
		return m, nil
	}
	same, err := c.isLikeCopy(dir, path, stat)
	m.due = !same
	return m, err
}

func (c *Changes) scanDir(dir int, name, prefix string, m, last *Manifest, at position) (err error) {
	m.covers = at.covered || layer.IsOpaque(dir)
	// Whichever directory had the path before, its copy can be amended, unless it let the lower layers show.
	if m.fresh = !last.isDir() || m.covers && !last.covers; m.fresh {
		m.due, last = true, &Manifest{}
	}
	var names []string
	heard := at.heard && !m.fresh && last.watch != 0 && last.inode == m.inode && last.covers == m.covers
	switch {
	case heard:
		m.watch, m.children, names = last.watch, maps.Clone(last.children), slices.Collect(maps.Keys(c.suspects[last.watch]))
	case !m.due && !last.doubtful:
		names = slices.Collect(maps.Keys(last.children))
	default:
		if names, err = fsops.Names(dir); err != nil {
			return err
		}
	}
	if err := c.spend(lookWeight * int64(len(names))); err != nil {
		return err
	}
	if !heard {
		if m.children = make(map[string]*Manifest, len(names)); c.Watch != nil {
			m.watch = c.Watch.add(dir, c.Overlay, prefix+".", at.watch, name)
		}
	}
	at = position{covered: m.covers, cutOff: at.cutOff || m.fresh && m.covers, watch: m.watch}
	for _, name := range names {
		if at.heard = heard && !c.suspects[m.watch][name]; heard {
			delete(m.children, name)
			if _, err := fsops.Stat(dir, name); errors.Is(err, unix.ENOENT) {
				continue
			}
		}
		child, err := c.scan(dir, name, prefix, last.children[name], at)
		if err != nil {
			return err
		}
		// In a directory that only one layer has, overlayfs would list a whiteout as a file.
		if !child.whiteout || !m.covers {
			m.children[name], m.due = child, m.due || child.due
		}
	}
	m.due = m.due || len(gone(m, last)) > 0
	return nil
}

// gone gives the names that the copies show in a directory, and that it no longer has.
func gone(m, last *Manifest) (names []string) {
	for name, child := range last.children {
		if m.children[name] == nil && !child.whiteout {
			names = append(names, name)
		}
	}
	return names
}

// joinLinks makes all the names of a file due if one is, since a link cannot lead to another layer.
func (c *Changes) joinLinks(m *Manifest) bool {
	for _, child := range m.children {
		m.due = c.joinLinks(child) || m.due
	}
	m.due = m.due || !m.whiteout && c.dueLinked[m.inode]
	return m.due
}

// isLikeCopy compares what a stamp leaves out.
func (c *Changes) isLikeCopy(dir int, path string, stat *unix.Stat_t) (same bool, err error) {
	if c.copies == nil {
		if c.copies, err = c.Copies(); err != nil {
			return false, err
		}
	}
	err = c.copies.InParent(path, func(parent layer.Dir, name string) error {
		copied, err := parent.Visible(name)
		same = copied != nil && copied.Stat.Mode == stat.Mode && isSame(dir, copied.FD, name, stat)
		return err
	})
	return same, err
}

// isSame compares the entries that have one name and type in two directories.
func isSame(dir, other int, name string, stat *unix.Stat_t) bool {
	if fsops.IsSymlink(stat) {
		a, errA := fsops.Readlink(dir, name)
		b, errB := fsops.Readlink(other, name)
		return errA == nil && errB == nil && a == b
	}
	if !fsops.IsRegular(stat) && !fsops.IsDir(stat) {
		return true
	}
	a, errA := fsops.OpenRead(dir, name, 0)
	b, errB := fsops.OpenRead(other, name, 0)
	defer fsops.Close(a, b)
	if errA != nil || errB != nil {
		return false
	}
	if fsops.IsRegular(stat) {
		return fsops.SameFile(a, b)
	}
	ofA, errA := fsops.ReadAttributes(a)
	ofB, errB := fsops.ReadAttributes(b)
	return errA == nil && errB == nil && ofA.Same(ofB)
}
