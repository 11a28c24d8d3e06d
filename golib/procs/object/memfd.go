package object

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"weak"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/procfs"
)

func init() {
	kinds = append(kinds, kind{claims: isMemoryFile, capture: captureMemoryFile})
	mappingKinds = append(mappingKinds, mappingKind{claims: mapsMemory, capture: captureMappedMemory})
}

// memoryDevice is the kernel's own tmpfs, which holds memfds and anonymous and System V shared memory.
var memoryDevice = sync.OnceValue(func() uint64 { return deviceOf(unix.MemfdCreate("", unix.MFD_CLOEXEC)) })

// memory is a memfd, or anonymous shared memory, which comes back as a memfd that nobody has open.
type memory struct {
	name       string            `stored:"name"`
	attributes *fsops.Attributes `stored:"attributes"` // nil if it could not be opened
	seals      int               `stored:"seals"`
	contents   `stored:"contents"`
}

// memoryFile is one description of it.
type memoryFile struct {
	*memory  `stored:"memory"`
	flags    int   `stored:"flags"`
	position int64 `stored:"position"`
}

func isMemoryFile(d *descriptor) bool {
	return strings.HasPrefix(d.link, "/memfd:") && d.stat.Dev == memoryDevice()
}

func mapsMemory(m *sharedMapping) bool { return m.Device == memoryDevice() && !mapsSegment(m) }

func captureMemoryFile(c *capturer, d *descriptor) (object, error) {
	m, from := c.memory(d.owner, d.stat.Ino, d.link)
	from.open = d
	return &memoryFile{memory: m, flags: d.flags, position: d.position()}, nil
}

func captureMappedMemory(c *capturer, mapping *sharedMapping) (*description, error) {
	m, from := c.memory(mapping.owner, mapping.Inode, mapping.Path)
	from.mappings = append(from.mappings, mapping)
	file := memoryFile{memory: m, flags: mapping.openFlags()}
	return once(c.shared, file, func() (*description, error) {
		return &description{object: &file, flags: file.flags, byCRIU: c.scope.ForCRIU}, nil
	})
}

func (c *capturer) memory(owner *Process, inode uint64, link string) (*memory, *source) {
	type key struct{ inode uint64 }
	type found struct {
		memory
		source
	}
	f, _ := once(c.shared, key{inode}, func() (*found, error) {
		name, isMemfd := strings.CutPrefix(strings.TrimSuffix(link, procfs.Deleted), "/memfd:")
		if !isMemfd {
			name = "anonymous"
		}
		f := &found{memory{name: name}, source{owner: owner, what: "the shared memory " + link}}
		c.lastly = append(c.lastly, func() error { // its only descriptor may be in flight
			defer func() { f.source = source{} }()
			return c.read(memoryKey(inode), &f.source, &f.contents, f.inspect)
		})
		return f, nil
	})
	return &f.memory, &f.source
}

func (m *memory) inspect(fd int) (err error) {
	if m.seals, err = unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0); err != nil {
		return err
	}
	attributes, err := fsops.ReadAttributes(fd)
	m.attributes = &attributes
	return err
}

// newMemory is a rebuilt memory.
type newMemory struct {
	fd    int
	given bool // fd itself has become one of the descriptions
}

// mappingsIn gives all that it is to have, or nil if some process gets a descriptor of it.
func (m *memory) mappingsIn(r *rebuilder) (all []trackedMapping) {
	for _, p := range r.groups[m] {
		if p.home != nil || len(p.uses) == 0 {
			return nil
		}
		for _, u := range p.uses {
			all = append(all, trackedMappingOf(r.task(u.process).ID, u.mapping.start, u.mapping.size, u.mapping.offset, p.flags&unix.O_ACCMODE == unix.O_RDWR))
		}
	}
	return all
}

func (m *memory) create(r *rebuilder) (*newMemory, error) {
	mappings, fd := m.mappingsIn(r), -1
	reuses := r.scope.Tracker != nil && mappings != nil && m.isWorthReusing()
	if reuses {
		fd = m.reuse(r)
	}
	var err error
	if fd >= 0 {
		r.closeAfterGroup(fd)
	} else if fd, err = m.createAfresh(r); err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, fmt.Errorf("examine shared memory: %w", err)
	}
	r.afterwards(func() error {
		r.noteRestored(memoryKey(stat.Ino), &m.contents, mappings)
		return nil
	})
	if reuses {
		if own, err := duplicate(fd); err == nil {
			file := r.scope.Tracker.fileOf(memoryKey(stat.Ino))
			file.base, file.own = weak.Make(&m.contents), &reusable{fd: own, kind: m.kind(), charged: stat.Blocks * 512, stale: everywhere}
		}
	}
	return &newMemory{fd: fd}, nil
}

func (m *memory) createAfresh(r *rebuilder) (int, error) {
	const flags = unix.MFD_CLOEXEC | unix.MFD_ALLOW_SEALING
	execution := unix.MFD_EXEC
	if m.seals&unix.F_SEAL_EXEC != 0 && m.attributes.Mode&0o111 == 0 {
		execution = unix.MFD_NOEXEC_SEAL
	}
	fd, err := unix.MemfdCreate(m.name, flags|execution)
	if err != nil { // before Linux 6.3, or under vm.memfd_noexec
		fd, err = unix.MemfdCreate(m.name, flags)
	}
	if err != nil {
		return -1, fmt.Errorf("make shared memory: %w", err)
	}
	if err = m.writeTo(fd); err == nil && m.attributes != nil {
		err = m.attributes.Apply(fd)
	}
	seal := func(seals int) error {
		if _, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals); err != nil {
			return fmt.Errorf("seal a memfd: %w", err)
		}
		return nil
	}
	// F_SEAL_WRITE must come before any mapping, and F_SEAL_FUTURE_WRITE after them all.
	late := 0
	if m.seals&unix.F_SEAL_FUTURE_WRITE != 0 {
		late = unix.F_SEAL_FUTURE_WRITE | unix.F_SEAL_SEAL
		r.own(fd)
		r.afterwards(func() error { return seal(m.seals & late) })
	} else {
		r.closeAfterGroup(fd)
	}
	if err = errors.Join(err, seal(m.seals&^late)); err != nil {
		return -1, fmt.Errorf("fill shared memory: %w", err)
	}
	r.scope.Tracker.report("restore.contents", m.bytes())
	return fd, nil
}

func (f *memoryFile) group() any { return f.memory }

func (f *memoryFile) rebuild(r *rebuilder) (int, error) {
	made, err := once(r.shared, f.memory, func() (*newMemory, error) { return f.create(r) })
	if err != nil {
		return -1, err
	}
	if made.given || f.flags&(unix.O_ACCMODE|unix.O_PATH) != unix.O_RDWR {
		return reopenAt(made.fd, f.flags, f.position)
	}
	// Only the description that memfd_create makes does not count as a writer, which would stop an exec.
	made.given = true
	if _, err := unix.Seek(made.fd, f.position, io.SeekStart); err != nil {
		return -1, fmt.Errorf("seek in a memfd: %w", err)
	}
	return duplicate(made.fd)
}

// reopenAt makes another description of a file that has no name.
func reopenAt(file, flags int, position int64) (int, error) {
	fd, err := reopen(file, flags&reopenFlags&^(unix.O_NOFOLLOW|unix.O_DIRECTORY))
	if err != nil || position == 0 {
		return fd, err
	}
	_, err = unix.Seek(fd, position, io.SeekStart)
	return unlessFailed(fd, fsops.PathError("seek in", "a file with no name", err))
}
