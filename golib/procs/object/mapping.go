package object

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/sys/procfs"
)

func init() {
	mappingKinds = append(mappingKinds, mappingKind{claims: mapsViewFile, capture: captureMappedViewFile})
}

// sharedMapping is one MAP_SHARED range while Capture runs. Its Path is exact.
type sharedMapping struct {
	procfs.Mapping
	owner *Process
	// mayWrite says that the file was open for writing, so mprotect could make the range writable.
	mayWrite bool
	// file is set if Path still names a regular file of the view.
	file *unix.Stat_t
	// deleted is true of a file of the view that has no name left.
	deleted bool
}

func (m *sharedMapping) link() string { return fmt.Sprintf("map_files/%x-%x", m.Start, m.End) }

// readMode sets mayWrite. The link keeps the mode of the first mapping that it was looked up for at those addresses.
func (m *sharedMapping) readMode() error {
	if m.mayWrite = m.Prot&unix.PROT_WRITE != 0; m.mayWrite {
		return nil
	}
	var stat unix.Stat_t
	if err := unix.Lstat(procfs.Path(m.owner.Task.ID, m.link()), &stat); err != nil {
		return fmt.Errorf("examine a mapping of %s: %w", m.owner, err)
	}
	m.mayWrite = stat.Mode&unix.S_IWUSR != 0
	return nil
}

func (m *sharedMapping) openFlags() int {
	if m.mayWrite {
		return unix.O_RDWR
	}
	return unix.O_RDONLY
}

func (c *capturer) sharedMappings(p *Process) (all []mapped, err error) {
	for _, m := range p.Maps {
		if !m.Shared {
			continue
		}
		shared := &sharedMapping{Mapping: m, owner: p}
		if err := c.examineMapping(shared); err != nil {
			return nil, err
		}
		description, err := c.describeMapping(shared)
		if err != nil {
			return nil, err
		}
		if description != nil {
			all = append(all, mapped{start: m.Start, size: m.Size(), prot: m.Prot, offset: m.Offset, description: description})
		}
	}
	return all, nil
}

// examineMapping reads the map_files link, which only real root may follow, for the path and the open mode.
func (c *capturer) examineMapping(m *sharedMapping) (err error) {
	if isShim(m) {
		return nil
	}
	if err := m.readMode(); err != nil {
		return err
	}
	if len(m.Paths()) > 1 || len(m.Path) >= unix.PathMax {
		if m.Path, err = procfs.Link(m.owner.Task.ID, m.link()); err != nil {
			return err
		}
	}
	if m.Device == memoryDevice() {
		return nil
	}
	// Forks map the same files.
	type key struct {
		mapsID
		path string
	}
	first, err := once(c.shared, key{m.id(), m.Path}, func() (*sharedMapping, error) { return m, c.examineMapped(m) })
	m.Path, m.file, m.deleted = first.Path, first.file, first.deleted
	return err
}

// examineMapped settles what file a mapping is of.
func (c *capturer) examineMapped(m *sharedMapping) error {
	// A name may really end as the kernel's mark does, and a nested mapping may lack the mark.
	marked := strings.HasSuffix(m.Path, procfs.Deleted) || m.Nested
	var isIt func(mapsID) bool
	if marked {
		isIt = func(id mapsID) bool { return id == m.id() }
	}
	if !c.findMapped(m, m.Path, isIt) && marked {
		return c.examineDeleted(m)
	}
	if m.file != nil && c.isGoneFromHost(m.Path, m.file) {
		m.file, m.deleted = nil, true
	}
	return nil
}

// findMapped takes a path for the mapping's if it names a regular file of the view, which passes a test if one is given.
func (c *capturer) findMapped(m *sharedMapping, path string, isIt func(mapsID) bool) bool {
	fd, err := openIn(c.scope.Tree, path, unix.O_PATH)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	mount, err := mountOf(fd)
	if err != nil || !c.scope.Tree.Holds(mount) || unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return false
	}
	if isIt != nil {
		if id, err := mapsIDOf(fd); err != nil || !isIt(id) {
			return false
		}
	}
	m.Path, m.file = path, &stat
	return true
}

func (c *capturer) describeMapping(m *sharedMapping) (*description, error) {
	for _, k := range mappingKinds {
		if k.claims(m) {
			return k.capture(c, m)
		}
	}
	return nil, m.owner.Refuse("a shared mapping of %s at %#x", m.Path, m.Start)
}

func mapsViewFile(m *sharedMapping) bool { return m.file != nil }

func captureMappedViewFile(c *capturer, m *sharedMapping) (*description, error) {
	c.noteOpenFile(driver.OpenFile{Path: m.Path, Inode: m.file.Ino, Writable: m.mayWrite, MappedWritable: m.mayWrite})
	file := namedFile{path: m.Path, flags: m.openFlags()}
	return once(c.shared, file, func() (*description, error) {
		return &description{object: &viewFile{file}, flags: file.flags}, nil
	})
}
