package object

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault/failpoint"
	"deltabox/golib/procs/refusal"
	"deltabox/golib/sys/procfs"
)

// descriptor is one open file description, seen through one of its holders while Capture runs.
type descriptor struct {
	record   *description // its object is set once the kind returns
	owner    *Process
	role     string // "descriptor 3", for errors
	fd       int    // in the owner if there are borrowed descriptors, and otherwise in the helper, where the capturer closes it
	borrowed *borrowed
	link     string // what /proc/PID/fd shows
	info     procfs.Fields
	flags    int
	stat     unix.Stat_t

	onView bool // on a mount that a checkpoint replaces
	linked bool // link is a path that still leads to this file
}

// local gives a descriptor of the helper for the description. It lasts until the borrowed descriptors are next trimmed.
func (d *descriptor) local() int {
	if d.borrowed == nil {
		return d.fd
	}
	return d.borrowed.borrow(d.owner.Task, d.fd)
}

func (d *descriptor) is(fileType uint32) bool { return d.stat.Mode&unix.S_IFMT == fileType }

// pathOnly is true of O_PATH descriptors, which open nothing whatever the file's type.
func (d *descriptor) pathOnly() bool { return d.flags&unix.O_PATH != 0 }

// isAnonymous is true of the kernel's nameless files of one class, such as "[eventfd]".
func (d *descriptor) isAnonymous(class string) bool {
	rest, found := strings.CutPrefix(d.link, "anon_inode:")
	return found && rest == class && !d.pathOnly()
}

func (d *descriptor) position() int64 { return int64(d.info.Number("pos", 10)) }

// refuse names the descriptor, and says why if there is more to say than its link does.
func (d *descriptor) refuse(why string) error {
	return d.owner.Refuse("%s open on %s, %s", d.role, d.link, why)
}

// capturer is the state of one Capture.
type capturer struct {
	scope    *Scope
	set      *Set
	distinct distinct
	shared   map[any]any
	locals   []int
	tracker  *Tracker // nil for CRIU
	// renamed, which only Repoint sets, gives the path to take in place of a link.
	renamed   func(d *descriptor) string
	described []*descriptor // every description so far
	byRecord  map[*description]*descriptor
	borrowed

	steps steps
	// lastly runs when every description is known, those in flight too.
	lastly steps
	// repairs put back what had to be consumed to be read. They run however Capture ends.
	repairs steps
}

// steps is a queue of work, which may grow while it runs.
type steps []func() error

// run calls pause, which may close borrowed descriptors, after each step.
func (s *steps) run(pause func() error) error {
	for len(*s) > 0 {
		step := (*s)[0]
		*s = (*s)[1:]
		if err := step(); err != nil {
			return err
		}
		if err := pause(); err != nil {
			return err
		}
	}
	return nil
}

// afterwards runs a step once every descriptor table is recorded.
// Whatever opens or reads a file belongs here, where inotify's queues have been measured and what it adds is dropped.
func (c *capturer) afterwards(step func() error) { c.steps = append(c.steps, step) }

// own has a descriptor closed when Capture ends.
func (c *capturer) own(fds ...int) { c.locals = append(c.locals, fds...) }

// keep adds state that belongs to no one description.
func (c *capturer) keep(state scopeState) { c.set.states = append(c.set.states, state) }

// onRelease runs a function at Set.Release, or when Capture fails.
func (c *capturer) onRelease(release func()) { c.set.releases = append(c.set.releases, release) }

func (c *capturer) descriptorOf(record *description) *descriptor {
	return c.byRecord[record]
}

// hold makes a descriptor's local last until Capture ends.
func (c *capturer) hold(d *descriptor) (err error) {
	if d.borrowed != nil {
		if d.fd, err = duplicate(d.local()); err == nil {
			c.own(d.fd)
		}
		d.borrowed = nil
	}
	return err
}

func newCapturer(scope *Scope) *capturer {
	return &capturer{scope: scope, set: &Set{}, distinct: distinct{}, shared: map[any]any{}, byRecord: map[*description]*descriptor{}}
}

// Capture records the objects of a stopped generation, and disturbs none of them.
func Capture(scope *Scope) (*Set, error) {
	c := newCapturer(scope)
	defer func() { closeAll(c.locals) }()
	defer c.giveBack()
	c.startTracking()
	err := c.all()
	for _, repair := range c.repairs {
		if failure := repair(); err == nil {
			err = failure
		}
	}
	if err = cmp.Or(c.failure, err); err != nil {
		c.set.Release()
		return nil, err
	}
	c.finishTracking()
	return c.set, nil
}

func (c *capturer) all() error {
	tables, err := c.readTables()
	if err != nil {
		return err
	}
	for i, process := range c.scope.Processes {
		held, err := c.process(process, tables[i])
		if err != nil {
			return err
		}
		c.set.processes = append(c.set.processes, held)
	}
	// Files are opened to tell what a mapping is of, so every inotify queue must have been measured.
	for i, process := range c.scope.Processes {
		held := &c.set.processes[i]
		var err error
		if held.mappings, err = c.sharedMappings(process); err != nil {
			return err
		}
		c.set.tied = c.set.tied || !held.hasRoomToFollow(process.FileLimit)
	}
	for _, capture := range scopeKinds {
		if err := capture(c); err != nil {
			return err
		}
	}
	if err := c.steps.run(c.trim); err != nil {
		return err
	}
	if err := c.lastly.run(c.trim); err != nil {
		return err
	}
	return failpoint.Check("objects-capture")
}

// once gives the value made for a key, such as the pipe behind several descriptions, making it the first time.
func once[T any](values map[any]any, key any, create func() (T, error)) (T, error) {
	if value, made := values[key].(T); made {
		return value, nil
	}
	value, err := create()
	if err == nil {
		values[key] = value
	}
	return value, err
}

func (c *capturer) process(p *Process, table table) (held processObjects, err error) {
	fds, infos := table.fds, table.infos
	if len(fds)+spareNumbers > descriptorLimit() {
		return held, refusal.Transient(p.Refuse("%d descriptors, within %d of the hard RLIMIT_NOFILE", len(fds), spareNumbers))
	}
	held.slots = make([]slot, len(fds))
	for i, fd := range fds {
		if held.slots[i], err = c.slot(p, fd, infos[i]); err != nil {
			return held, err
		}
	}
	held.cwd, err = c.workingDirectory(p)
	return held, err
}

// hasRoomToFollow is true if there are free slots, under the process's own limit, for the new descriptors and a socket pair.
func (h *processObjects) hasRoomToFollow(limit int) bool {
	n := len(h.slots)
	return n == 0 || max(h.slots[n-1].fd, 2*n+len(h.mappings)+3) < limit
}

// slot records a descriptor, given its fdinfo.
func (c *capturer) slot(p *Process, fd int, info procfs.Fields) (slot, error) {
	err := c.trim()
	if err != nil {
		return slot{}, err
	}
	flags := int(info.Number("flags", 8))
	entry := slot{fd: fd, closeOnExec: flags&unix.O_CLOEXEC != 0}
	record := &description{flags: flags &^ unix.O_CLOEXEC, holder: &place{len(c.set.processes), fd}}
	var seen bool
	entry.description, seen, err = c.distinct.add(procfs.Ref{Task: p.Task.ID, FD: fd}, info, record)
	if err != nil {
		return entry, err
	}
	if !seen {
		d := &descriptor{record: record, owner: p, role: "descriptor " + strconv.Itoa(fd), fd: fd, borrowed: &c.borrowed, info: info, flags: entry.flags}
		if entry.object, err = c.describe(d); err != nil {
			return entry, err
		}
		entry.byCRIU = c.isForCRIU(d)
	}
	if err := c.correctCloseOnExec(p, &entry); err != nil {
		return entry, err
	}
	return entry, c.locks(entry.description, record.holder, info)
}

// unheld records a description that may be in no descriptor table, such as one in flight. It takes over
// local. Call it from an afterwards step, so that a process which does hold it has been found.
func (c *capturer) unheld(owner *Process, role string, local int) (*description, error) {
	c.own(local)
	info, err := procfs.ReadFields(self, "fdinfo/"+strconv.Itoa(local))
	if err != nil {
		return nil, err
	}
	flags := int(info.Number("flags", 8)) &^ unix.O_CLOEXEC
	record, seen, err := c.distinct.add(procfs.Ref{Task: self, FD: local}, info, &description{flags: flags})
	if !seen && err == nil {
		record.object, err = c.describe(&descriptor{record: record, owner: owner, role: role, fd: local, info: info, flags: flags})
		if err == nil {
			err = c.locks(record, nil, info)
		}
	}
	if record.onMount() { // Follow replaces only what is in a table
		c.set.tied = true
	}
	return record, err
}

func (c *capturer) workingDirectory(p *Process) (*description, error) {
	d := &descriptor{record: &description{flags: unix.O_PATH}, owner: p, role: "its working directory", flags: unix.O_PATH}
	var err error
	if d.fd, err = procfs.Open(p.Task.ID, "cwd", unix.O_PATH); err != nil {
		return nil, err
	}
	c.own(d.fd)
	d.record.object, err = c.describe(d)
	d.record.byCRIU = c.isForCRIU(d)
	// Follow has the process itself call fchdir, which needs the right to search.
	if p.UID != 0 && d.stat.Mode&0o001 == 0 && (int(d.stat.Uid) != p.UID || d.stat.Mode&0o100 == 0) {
		c.set.tied = true
	}
	return d.record, err
}

// describe examines a descriptor, and hands it to its kind.
func (c *capturer) describe(d *descriptor) (object, error) {
	if err := c.examine(d); err != nil {
		return nil, err
	}
	c.described, c.byRecord[d.record] = append(c.described, d), d
	if err := c.signalling(d); err != nil {
		return nil, err
	}
	for _, k := range kinds {
		if k.claims(d) {
			return k.capture(c, d)
		}
	}
	return nil, d.refuse("a kind of object that cannot be copied")
}

func (c *capturer) examine(d *descriptor) (err error) {
	if err := unix.Fstat(d.local(), &d.stat); err != nil {
		return fmt.Errorf("%s of %s: %w", d.role, d.owner, err)
	}
	d.link, err = linkOf(d.local(), &d.stat)
	if errors.Is(err, unix.ENAMETOOLONG) {
		return d.owner.Refuse("%s open on a path longer than PATH_MAX", d.role)
	}
	if err != nil || !strings.HasPrefix(d.link, "/") {
		return err
	}
	if c.renamed != nil {
		d.link = c.renamed(d)
	}
	mount := d.info.Number("mnt_id", 10)
	if d.info == "" {
		if mount, err = mountOf(d.local()); err != nil {
			return err
		}
	}
	d.onView = c.scope.Tree.Holds(mount)
	d.linked = leadsTo(c.scope.Tree, d.link, mount, d.stat.Ino)
	if d.linked && c.isGoneFromHost(d.link, &d.stat) {
		d.link, d.linked = d.link+procfs.Deleted, false
	}
	return nil
}

// self is the helper's own PID.
var self = unix.Getpid()

func closeAll(fds []int) {
	for _, fd := range fds {
		unix.Close(fd)
	}
}

// closeSome gives the descriptors that it has left open.
func closeSome(fds []int, done func(fd int) bool) (open []int) {
	for _, fd := range fds {
		if done(fd) {
			unix.Close(fd)
		} else {
			open = append(open, fd)
		}
	}
	return open
}
