package object

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/identity"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
	"deltabox/golib/sys/procfs"
)

func init() {
	kinds = append(kinds, kind{claims: isDeleted, capture: captureDeleted})
	mappingKinds = append(mappingKinds, mappingKind{claims: func(m *sharedMapping) bool { return m.deleted }, capture: captureMappedDeleted})
}

// deleted is a file, directory or FIFO of the view that has no name left. No layer holds it, so each
// restore gets a copy, which is made where it was and deleted again.
type deleted struct {
	path       string            `stored:"path"`
	fileType   uint32            `stored:"fileType"`
	attributes fsops.Attributes  `stored:"attributes"`
	identity   identity.Identity `stored:"identity"`
	contents   `stored:"contents"`
	// copyData, if it is set, fills the copy in place of contents.
	copyData func(fd int) error `stored:"-"`
}

// deletedFile is one description of it.
type deletedFile struct {
	*deleted `stored:"deleted"`
	flags    int   `stored:"flags"`
	position int64 `stored:"position"`
}

func isDeleted(d *descriptor) bool {
	return d.onView && !d.linked && (d.is(unix.S_IFREG) || d.is(unix.S_IFDIR) || d.is(unix.S_IFIFO) && d.pathOnly())
}

func captureDeleted(c *capturer, d *descriptor) (object, error) {
	if c.findOtherName(d) {
		return captureViewFile(c, d)
	}
	if !strings.HasSuffix(d.link, procfs.Deleted) {
		return nil, d.refuse("which that path no longer leads to")
	}
	file := &deletedFile{deleted: c.deletedBehind(d), flags: d.flags}
	if d.is(unix.S_IFREG) {
		file.position = d.position()
	}
	return file, nil
}

// findOtherName takes one for a descriptor that has lost its own.
func (c *capturer) findOtherName(d *descriptor) bool {
	if d.is(unix.S_IFDIR) || d.stat.Nlink == 0 {
		return false
	}
	name, found := c.locate(d.stat.Ino, d.link)
	if found = found && looksLike(c.scope.Tree, name, &d.stat); found {
		d.link = name
	}
	return found
}

// locate finds another name of a file whose own is gone, as sem_open(3) and linkat(2) of an O_TMPFILE leave.
func (c *capturer) locate(inode uint64, former string) (string, bool) {
	type key struct {
		inode  uint64
		former string
	}
	name, _ := once(c.shared, key{inode, former}, func() (name string, _ error) {
		name, _ = c.scope.Tree.Locate(inode, former)
		return name, nil
	})
	c.set.tied = c.set.tied || name != "" // it is found only in an upper directory
	return name, name != ""
}

// looksLike guards against a file of another layer's file system that has the same inode number.
func looksLike(tree Tree, name string, open *unix.Stat_t) bool {
	var stat unix.Stat_t
	return unix.Fstatat(tree.Root(), "."+name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && stat.Size == open.Size && stat.Ctim == open.Ctim
}

// examineDeleted settles what a mapping is whose own name is gone.
func (c *capturer) examineDeleted(m *sharedMapping) error {
	// The kernel shows its own files as deleted from the root.
	if path.Dir(m.Path) == "/" && !m.id().isOnSomeMount(c.scope.Tree) {
		return nil
	}
	// A descriptor tells more of its file than a mapping does, and so may have found a name.
	relinked, err := nameless[*viewFile](c)
	if d := relinked[m.id()]; err != nil || d != nil && c.findMapped(m, d.link, nil) {
		return err
	}
	name, found := c.locate(m.Inode, m.Path)
	m.deleted = !found || !c.findMapped(m, name, func(id mapsID) bool { return id.device == m.Device })
	return nil
}

func captureMappedDeleted(c *capturer, m *sharedMapping) (*description, error) {
	type key struct {
		mapsID
		flags int
	}
	record, _ := once(c.shared, key{m.id(), m.openFlags()}, func() (*description, error) {
		return &description{object: &deletedFile{flags: m.openFlags()}, flags: m.openFlags()}, nil
	})
	file := record.object.(*deletedFile)
	c.lastly = append(c.lastly, func() error { // its only descriptor may be in flight
		open, err := nameless[*deletedFile](c)
		if d := open[m.id()]; d != nil {
			file.deleted = d.record.object.(*deletedFile).deleted
		} else {
			var from *source
			file.deleted, from = c.deleted(m.id(), m.owner, unix.S_IFREG, m.Path)
			from.mappings = append(from.mappings, m)
		}
		return err
	})
	return record, nil
}

// nameless gives the descriptors of regular files that have lost the name they were opened by, and are recorded as a T.
func nameless[T object](c *capturer) (map[mapsID]*descriptor, error) {
	type key struct{ _ T }
	return once(c.shared, key{}, func() (map[mapsID]*descriptor, error) {
		found := map[mapsID]*descriptor{}
		for _, d := range c.described {
			if _, is := d.record.object.(T); is && !d.linked && d.is(unix.S_IFREG) {
				_ = c.trim()
				id, err := mapsIDOf(d.local())
				if err != nil {
					return nil, fmt.Errorf("%s of %s: %w", d.role, d.owner, err)
				}
				found[id] = d
			}
		}
		return found, nil
	})
}

func (c *capturer) deletedBehind(d *descriptor) *deleted {
	type key struct {
		device, inode uint64
		fileType      uint32
	}
	fileType := d.stat.Mode & unix.S_IFMT
	node, from := c.deleted(key{d.stat.Dev, d.stat.Ino, fileType}, d.owner, fileType, d.link)
	node.attributes, from.open = fsops.AttributesOf(&d.stat), d
	c.afterwards(func() (err error) {
		node.identity, err = c.scope.Tree.Identity(d.local())
		return err
	})
	return node
}

func (c *capturer) deleted(key any, owner *Process, fileType uint32, link string) (*deleted, *source) {
	type found struct {
		deleted
		source
	}
	c.set.bound = true
	f, _ := once(c.shared, key, func() (*found, error) {
		f := &found{
			deleted{path: strings.TrimSuffix(link, procfs.Deleted), fileType: fileType, attributes: fsops.Attributes{Mode: 0o600}},
			source{owner: owner, what: "the file " + link},
		}
		c.lastly = append(c.lastly, func() error { // by then it has all its mappings
			defer func() { f.source = source{} }()
			if fileType != unix.S_IFREG {
				return nil
			}
			return c.read(deletedKey(f.path), &f.source, &f.contents, func(fd int) (err error) {
				f.attributes, err = fsops.ReadAttributes(fd)
				return err
			})
		})
		return f, nil
	})
	return &f.deleted, &f.source
}

func (f *deletedFile) group() any { return f.deleted }

func (f *deletedFile) rebuild(r *rebuilder) (int, error) {
	file, err := f.copyIn(r)
	if err != nil {
		return -1, err
	}
	return reopenAt(file, f.flags, f.position)
}

// copyIn gives an O_PATH descriptor of the rebuilder's copy.
func (n *deleted) copyIn(r *rebuilder) (int, error) {
	return once(r.shared, n, func() (int, error) {
		fd, err := n.createNearby(r.scope.Tree)
		if err != nil {
			return -1, err
		}
		r.closeAfterGroup(fd)
		r.noteRestored(deletedKey(n.path), &n.contents, nil)
		return fd, r.scope.Tree.SetIdentity(fd, n.identity)
	})
}

// createNearby allows for its directory being gone too, or being one of the host's that cannot be written.
func (n *deleted) createNearby(tree Tree) (int, error) {
	if tree.OnImage() && (ids.Owner{UID: int(n.attributes.UID), GID: int(n.attributes.GID)}).IsHostsRoot() { // set-ID bits work there
		return -1, fmt.Errorf("make the deleted file %s again, for the host's root: %w", n.path, unix.EPERM)
	}
	for dir := path.Dir(n.path); ; dir = path.Dir(dir) {
		fd, err := n.createIn(tree, dir)
		if err == nil {
			return fd, nil
		}
		if dir == "/" || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
			return -1, fmt.Errorf("make the deleted file %s again: %w", n.path, err)
		}
	}
}

// temporaryName is how the kernel shows a file of O_TMPFILE.
var temporaryName = regexp.MustCompile(`^#\d+$`)

func (n *deleted) createIn(tree Tree, directory string) (int, error) {
	dir, err := openIn(tree, directory, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return -1, err
	}
	defer unix.Close(dir)
	name := path.Base(n.path)
	if n.fileType == unix.S_IFREG && temporaryName.MatchString(name) { // only such a file can be linked later
		if fd, err := unix.Openat(dir, ".", unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600); err == nil {
			return n.fill(fd)
		}
	}
	fd := -1
	err = fsops.KeepingTimes(dir, func() (err error) {
		for attempt := 0; ; attempt++ {
			if fd, err = n.createAndRemove(dir, name); !errors.Is(err, unix.EEXIST) {
				return err
			}
			name = ".deleted-" + strconv.Itoa(attempt)
		}
	})
	return unlessFailed(fd, err)
}

func (n *deleted) createAndRemove(dir int, name string) (int, error) {
	var err error
	access, removal := unix.O_RDWR, 0
	if n.fileType == unix.S_IFDIR {
		access, removal = unix.O_RDONLY, unix.AT_REMOVEDIR
		err = unix.Mkdirat(dir, name, 0o700)
	} else {
		err = unix.Mknodat(dir, name, n.fileType|0o600, 0)
	}
	if err != nil {
		return -1, err
	}
	fd, err := unix.Openat(dir, name, access|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0)
	if err == nil {
		fd, err = n.fill(fd)
	}
	return unlessFailed(fd, errors.Join(err, unix.Unlinkat(dir, name, removal)))
}

// fill takes over a new file that is open, and gives an O_PATH descriptor of it.
func (n *deleted) fill(fd int) (int, error) {
	defer unix.Close(fd)
	if n.fileType == unix.S_IFREG {
		write := n.writeTo
		if n.copyData != nil {
			write = n.copyData
		}
		if err := write(fd); err != nil {
			return -1, err
		}
	}
	if err := n.attributes.Apply(fd); err != nil {
		return -1, err
	}
	return reopen(fd, unix.O_PATH)
}
