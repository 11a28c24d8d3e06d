package object

import (
	"errors"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

func init() {
	mappingKinds = append(mappingKinds, mappingKind{claims: mapsSegment, capture: captureAttachment})
}

var segmentClass = ipcClass{name: "shared memory", prefix: "shm", get: unix.SYS_SHMGET, ctl: unix.SYS_SHMCTL, statusByIndex: 13}

// segment is System V shared memory.
type segment struct {
	id          int              `stored:"id"`
	status      unix.SysvShmDesc `stored:"status"`
	attachments []attachment     `stored:"attachments"`
	contents    `stored:"contents"`
}

type attachment struct {
	process  int  `stored:"process"`
	start    int  `stored:"start"`
	size     int  `stored:"size"`
	prot     int  `stored:"prot"`
	mayWrite bool `stored:"mayWrite"`
}

func (s *Set) attachments() (all []attachment) {
	for _, state := range s.states {
		objects, _ := state.(ipcObjects)
		for _, o := range objects {
			if found, is := o.(*segment); is {
				all = append(all, found.attachments...)
			}
		}
	}
	return all
}

func mapsSegment(m *sharedMapping) bool {
	return m.Device == memoryDevice() && strings.HasPrefix(m.Path, "/SYSV")
}

// attached is the attachments that the processes' maps have shown, by segment id.
type attached map[int][]*sharedMapping

func (c *capturer) attached() attached {
	type key struct{}
	all, _ := once(c.shared, key{}, func() (attached, error) { return attached{}, nil })
	return all
}

func captureAttachment(c *capturer, m *sharedMapping) (*description, error) {
	id := int(m.Inode)
	c.attached()[id] = append(c.attached()[id], m)
	return nil, nil
}

func captureSegments(c *capturer) (ipcObjects, error) {
	return listIPC(segmentClass, func(id int, status unix.SysvShmDesc) (ipcObject, error) {
		s := &segment{id: id, status: status}
		size := (int(status.Segsz) + pageSize - 1) &^ (pageSize - 1)
		for _, m := range c.attached()[id] {
			if m.Offset != 0 || m.Size() != size {
				return nil, m.owner.Refuse("a part of System V shared memory %d unmapped, or protected otherwise than the rest", id)
			}
			s.attachments = append(s.attachments, attachment{slices.Index(c.scope.Processes, m.owner), m.Start, size, m.Prot, m.mayWrite})
		}
		return s, s.read(c, size)
	})
}

func (s *segment) read(c *capturer, size int) error {
	// Each attachment and detachment, and each fork of one, makes its process the last to have used the segment.
	if int(s.status.Lpid) != self {
		c.tracker.fileOf(segmentKey(s.id)).marked = nil
	}
	return c.track(segmentKey(s.id), &source{mappings: c.attached()[s.id]}, &s.contents, func(_ *tracked, r *reading) error {
		data, err := unix.SysvShmAttach(s.id, 0, unix.SHM_RDONLY)
		if err != nil {
			return err
		}
		start := int(uintptr(unsafe.Pointer(&data[0])))
		here := procfs.Mapping{Start: start, End: start + size, Device: memoryDevice()}
		return errors.Join(r.portions([]portion{{here, self, ownResidence}}), unix.SysvShmDetach(data))
	})
}

// stampSegments makes the helper the last to have used those that are marked.
func (t *Tracker) stampSegments() {
	var ids []int
	for key, file := range t.files {
		if id, is := key.(segmentKey); is && file.marked != nil {
			ids = append(ids, int(id))
		}
	}
	if len(ids) == 0 {
		return
	}
	_ = inIPCNamespace(t.init, func() error { // or else they are compared
		for _, id := range ids {
			if data, err := unix.SysvShmAttach(id, 0, unix.SHM_RDONLY); err == nil {
				_ = unix.SysvShmDetach(data)
			}
		}
		return nil
	})
}

func ownResidence(start, size int) []byte {
	vector := make([]byte, size/pageSize)
	if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(start), uintptr(size), uintptr(unsafe.Pointer(&vector[0]))); errno != 0 {
		return nil
	}
	return vector
}

func (s *segment) create(r *rebuilder) error {
	r.afterwards(func() error { return s.attach(r) })
	return segmentClass.make(s.id, unsafe.Pointer(&s.status), int(s.status.Segsz), func() error {
		data, err := unix.SysvShmAttach(s.id, 0, 0)
		if err != nil {
			return err
		}
		pages := unsafe.Slice(&data[0], s.size) // the last one can be used to its end
		for _, k := range s.chunks {
			for at := range k.pages {
				if offset, data := s.dataOf(k, at); data != nil {
					copy(pages[offset:], data)
				}
			}
		}
		return unix.SysvShmDetach(data)
	})
}

func (s *segment) attach(r *rebuilder) error {
	const replace, removed = 0o40000, 0o1000 // SHM_REMAP, SHM_DEST
	var mappings []trackedMapping
	for _, a := range s.attachments {
		mappings = append(mappings, trackedMappingOf(r.task(a.process).ID, a.start, a.size, 0, a.mayWrite))
		flags := replace
		if !a.mayWrite {
			flags |= unix.SHM_RDONLY
		}
		var b ptrace.Batch
		b.Call("attach shared memory", unix.SYS_SHMAT, s.id, a.start, flags)
		b.Call("protect shared memory", unix.SYS_MPROTECT, a.start, a.size, a.prot)
		if err := r.task(a.process).Run(&b); err != nil {
			return err
		}
	}
	r.noteRestored(segmentKey(s.id), &s.contents, mappings)
	if s.status.Perm.Mode&removed == 0 {
		return nil
	}
	_, err := r.scope.Init.Do("remove shared memory", unix.SYS_SHMCTL, s.id, unix.IPC_RMID, 0)
	return err
}
