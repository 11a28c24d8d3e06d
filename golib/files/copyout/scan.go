// Package copyout makes layers out of an upper directory that stays in use. Each holds what has changed since the last.
package copyout

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/layer"
	"deltabox/golib/sys/fsops"
)

// Stamp is what stat shows of a change.
type Stamp struct {
	inode, links      uint64
	mode, uid, gid    uint32
	size              int64
	modified, changed unix.Timespec
}

// StampOf takes a file's stamp.
func StampOf(stat *unix.Stat_t) Stamp {
	return Stamp{stat.Ino, stat.Nlink, stat.Mode, stat.Uid, stat.Gid, stat.Size, stat.Mtim, stat.Ctim}
}

// IsRecent reports that another change could leave the stamp as it is: times move by the tick, or by the second.
func (s Stamp) IsRecent() bool {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) // zero makes all recent
	return s.isSince(now)
}

func (s Stamp) isSince(then unix.Timespec) bool {
	return s.changed.Nano() >= then.Nano() || s.changed.Nsec == 0 && s.changed.Sec == then.Sec
}

func (s Stamp) is(fileType uint32) bool { return s.mode&unix.S_IFMT == fileType }

// Manifest describes an entry of an upper directory, and all under it, at one instant.
type Manifest struct {
	Stamp
	whiteout bool
	// doubtful says that it can change from here on and keep its stamp.
	doubtful bool
	// covers is true of a directory that hides what the lower layers have at its path.
	covers   bool
	children map[string]*Manifest

	// due says that the new layer needs it, and fresh that this directory takes the place of the last copy.
	due, fresh bool
}

func (m *Manifest) isDir() bool { return m != nil && m.is(unix.S_IFDIR) }

// Upper is an upper directory whose sandbox is stopped.
type Upper struct {
	FD int
	// Last describes it as of the last layer that was made of it, and is nil if none was.
	Last *Manifest
	// Copies opens the stack that has those layers on top.
	Copies func() (layer.Dir, error)
	// Mapped are the inodes that processes have mapped for writing. A page that is dirty already changes unseen.
	Mapped map[uint64]bool
	// Untimed says that any file can have changed that way, as on tmpfs.
	Untimed bool
}

// Changes is how an upper directory differs from its last manifest.
type Changes struct {
	// Manifest is the next Upper.Last.
	Manifest *Manifest

	Upper
	begun     unix.Timespec
	copies    layer.Dir
	dueLinked map[uint64]bool // inodes of which one name is due
}

// Scan finds the changes.
func Scan(upper Upper) (*Changes, error) {
	c := &Changes{Upper: upper, dueLinked: map[uint64]bool{}}
	defer func() { c.copies.Close() }()
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &c.begun) // zero makes all doubtful
	var err error
	if c.Manifest, err = c.scan(upper.FD, ".", "", upper.Last, false); err != nil {
		return nil, err
	}
	if len(c.dueLinked) > 0 {
		c.joinLinks(c.Manifest)
	}
	return c, nil
}

// Any reports whether there is a layer to make.
func (c *Changes) Any() bool { return c.Manifest.due }

// scan describes an entry of dir, whose path is prefix. last is nil if the copies lack it.
func (c *Changes) scan(dir int, name, prefix string, last *Manifest, covered bool) (*Manifest, error) {
	stat, err := fsops.Stat(dir, name)
	if err != nil {
		return nil, err
	}
	if layer.IsWhiteout(&stat) { // they are links to one inode, whose stamp tells nothing
		return &Manifest{whiteout: true, due: last == nil || !last.whiteout}, nil
	}
	m := &Manifest{Stamp: StampOf(&stat)}
	regular := fsops.IsRegular(&stat)
	m.doubtful = m.isSince(c.begun) || regular && (c.Untimed || c.Mapped[stat.Ino])
	m.due = last == nil || last.Stamp != m.Stamp
	if !m.due && (last.doubtful || regular && c.Mapped[stat.Ino]) {
		same, err := c.isLikeCopy(dir, prefix+name, &stat)
		if m.due = !same; err != nil {
			return nil, err
		}
	}
	if m.isDir() {
		if name != "." {
			prefix += name + "/"
		}
		return m, fsops.InDir(dir, name, func(own int) error { return c.scanDir(own, prefix, m, last, covered) })
	}
	if stat.Nlink > 1 && m.due {
		c.dueLinked[m.inode] = true
	}
	return m, nil
}

func (c *Changes) scanDir(dir int, prefix string, m, last *Manifest, covered bool) (err error) {
	m.covers = covered || layer.IsOpaque(dir)
	// Whichever directory had the path before, its copy can be amended, unless it let the lower layers show.
	if m.fresh = !last.isDir() || m.covers && !last.covers; m.fresh {
		m.due, last = true, &Manifest{}
	}
	var names []string
	if !m.due && !last.doubtful {
		names = slices.Collect(maps.Keys(last.children))
	} else if names, err = fsops.Names(dir); err != nil {
		return err
	}
	m.children = make(map[string]*Manifest, len(names))
	for _, name := range names {
		child, err := c.scan(dir, name, prefix, last.children[name], m.covers)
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
