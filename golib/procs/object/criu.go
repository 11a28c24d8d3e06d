package object

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/files/shim"
	"deltabox/golib/procs/object/sock"
	"deltabox/golib/procs/refusal"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// CRIU keeps the descriptions that are marked byCRIU. The rest it would lose or refuse, in whole or in part,
// so they are withheld from its dump, and rebuilt around what it has restored.

func init() { kinds = append(kinds, kind{claims: isNamespace, capture: captureNamespace}) }

// foreign is an object that only CRIU can keep.
type foreign struct {
	what    string       `stored:"what"`
	socket  sock.Type    `stored:"socket"`  //nolint:unused // stored dumps of netlink sockets have it
	address sock.Address `stored:"address"` //nolint:unused // and this
}

func (f *foreign) rebuild(*rebuilder) (int, error) {
	return -1, fault.New(fault.UnsupportedState, "%s is in flight, where CRIU cannot keep it", f.what)
}

// leaveToCRIU takes the refusal of something that CRIU keeps.
func (c *capturer) leaveToCRIU(err error) error {
	if c.scope.ForCRIU {
		return nil
	}
	return refusal.ForCRIU(err)
}

func isNamespace(d *descriptor) bool {
	return !d.onView && strings.HasSuffix(d.link, "]") && fileSystemOf(d.local()) == unix.NSFS_MAGIC
}

func captureNamespace(c *capturer, d *descriptor) (object, error) {
	kind, _, _ := strings.Cut(d.link, ":")
	return &foreign{what: "a descriptor of the " + kind + " namespace"}, c.leaveToCRIU(d.refuse("a namespace"))
}

// isForCRIU decides who keeps a description that a process holds.
func (c *capturer) isForCRIU(d *descriptor) bool {
	switch d.record.object.(type) {
	case *viewFile:
		return c.scope.ForCRIU && d.linked
	case *namedFile, *memoryFile, *signalReader, *foreign:
		return c.scope.ForCRIU
	}
	return false
}

func (p *Process) describe(fd int) string {
	link, _ := procfs.Link(p.Task.ID, "fd/"+strconv.Itoa(fd))
	return fmt.Sprintf("descriptor %d open on %s", fd, link)
}

// Withhold closes the descriptors that CRIU must not see, for the length of a dump. If it gives false,
// they could not be put back, and the generation must be killed.
func (s *Set) Withhold(scope *Scope, dump func() error) (whole bool, err error) {
	r := newRebuilder(scope, false)
	r.aroundCRIU = true
	defer r.close()
	for i, p := range scope.Processes {
		restore, err := makeRoom(p, s.processes[i].slots)
		if err != nil {
			return true, err
		}
		defer restore()
	}
	if err := r.take(s, func(*description) bool { return true }); err != nil {
		return true, err
	}
	closed := make([]processObjects, len(s.processes))
	for i, held := range s.processes {
		var fds []int
		for _, entry := range held.slots {
			if !entry.byCRIU {
				fds = append(fds, entry.fd)
			}
		}
		closed[i].slots = held.slots
		// CRIU writes to a process's lowest code, which it cannot do to the shim.
		var unmap ptrace.Batch
		for _, m := range held.mappings {
			if file, is := m.object.(*namedFile); is && file.path == shim.Path {
				unmap.Call("unmap the shim", unix.SYS_MUNMAP, m.start, m.size)
				closed[i].mappings = append(closed[i].mappings, m)
			}
		}
		if errors.Join(r.task(i).CloseAll(fds), r.task(i).Run(&unmap)) != nil {
			return false, fault.New(fault.Internal, "%s was killed during a checkpoint", scope.Processes[i])
		}
	}
	err = dump()
	// Closing a descriptor has dropped its process's POSIX locks on the file.
	locks := slices.DeleteFunc(slices.Clone(s.states), func(state scopeState) bool {
		held, is := state.(*heldLocks)
		return !is || held.holder == nil
	})
	failure := r.restore(&Set{processes: closed, states: locks})
	return failure == nil, errors.Join(err, failure)
}

// makeRoom raises a process's limit on descriptors, since those that come back need free numbers under it.
func makeRoom(p *Process, slots []slot) (restore func(), err error) {
	var limit unix.Rlimit
	if err := unix.Prlimit(p.Task.ID, unix.RLIMIT_NOFILE, nil, &limit); err != nil {
		return nil, err
	}
	if n := len(slots); n > 0 && uint64(max(slots[n-1].fd, n+atOnce()+2)) >= limit.Max {
		return nil, p.Refuse("nearly as many descriptors as its hard limit, which leaves CRIU no room")
	}
	restore = func() { _ = unix.Prlimit(p.Task.ID, unix.RLIMIT_NOFILE, &limit, nil) }
	return restore, unix.Prlimit(p.Task.ID, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit.Max, Max: limit.Max}, nil)
}

// take counts descriptions that the processes hold as rebuilt.
func (r *rebuilder) take(s *Set, held func(*description) bool) error {
	for i, process := range s.processes {
		for _, entry := range process.slots {
			if !held(entry.description) || r.newDescriptionOf(entry.description).made {
				continue
			}
			fd, err := r.task(i).Take(entry.fd)
			if err != nil {
				return err
			}
			p := r.newDescriptionOf(entry.description)
			p.fd, p.made = fd, true
			if file, is := entry.object.(*memoryFile); is { // another description of it may be in flight
				r.shared[file.memory] = &newMemory{fd: fd, given: true}
			}
		}
	}
	return nil
}

// Complete is Restore for processes that CRIU has restored.
func (s *Set) Complete(scope *Scope) (*Restored, error) {
	r := newRebuilder(scope, false)
	r.aroundCRIU = true
	defer r.close()
	if err := r.take(s, func(d *description) bool { return d.byCRIU }); err != nil {
		return nil, err
	}
	return r.outcome(r.restore(s))
}

// DropDumped forgets the shared memory that is in the dump. The record must not have been published.
func (s *Set) DropDumped() {
	drop := func(d *description) {
		if file, is := d.object.(*memoryFile); is && d.byCRIU {
			dropped := map[*chunk]bool{}
			for _, k := range file.chunks {
				dropped[k] = true
			}
			s.stored, s.chunks = s.stored-file.bytes(), slices.DeleteFunc(s.chunks, func(k *chunk) bool { return dropped[k] })
			file.contents = contents{}
		}
	}
	for _, held := range s.processes {
		for _, entry := range held.slots {
			drop(entry.description)
		}
		for _, m := range held.mappings {
			drop(m.description)
		}
	}
}
