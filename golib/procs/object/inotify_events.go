package object

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/mountfd"
	"deltabox/golib/sys/procfs"
)

// No call adds an event to an inotify queue. So each is made to happen again, on a tmpfs of the helper's,
// under a watch with the right descriptor. To remove that watch would queue IN_IGNORED, but a full queue
// that has reported its overflow drops events in silence. So the queue is first flooded with padding;
// one piece of that is read to make room for each event, and the rest of it at the end.

// fileEvent is a struct inotify_event with one event in its mask.
type fileEvent struct {
	watch  int    `stored:"watch"`
	mask   uint32 `stored:"mask"`
	cookie uint32 `stored:"cookie"`
	name   string `stored:"name"`
}

func (e fileEvent) what() uint32 { return e.mask &^ unix.IN_ISDIR }

// takeQueue reads all of an instance's events.
func takeQueue(fd int) ([]byte, error) {
	size, err := unix.IoctlGetInt(fd, unix.TIOCINQ)
	if err != nil || size == 0 {
		return nil, err
	}
	queue := make([]byte, size)
	n, err := unix.Read(fd, queue)
	if err != nil {
		return nil, fmt.Errorf("read an inotify queue: %w", err)
	}
	return queue[:n], nil
}

func parseEvents(queue []byte) (events []fileEvent) {
	for len(queue) >= unix.SizeofInotifyEvent {
		word := func(i int) uint32 { return binary.NativeEndian.Uint32(queue[4*i:]) }
		end := unix.SizeofInotifyEvent + int(word(3))
		for bits := word(1) &^ unix.IN_ISDIR; bits != 0; bits &= bits - 1 {
			events = append(events, fileEvent{
				watch: int(int32(word(0))), mask: bits&-bits | word(1)&unix.IN_ISDIR, cookie: word(2),
				name: procfs.CString(queue[unix.SizeofInotifyEvent:end]),
			})
		}
		queue = queue[end:]
	}
	return slices.Compact(events) // as the kernel would
}

var (
	eventStage = sync.OnceValues(func() (int, error) { return mountfd.New("tmpfs", mountfd.Inert, "mode", "700") })
	replays    atomic.Uint64
)

// replay queues events on one instance.
type replay struct {
	instance int
	dir      int
	padding  int // events of it that are still queued
}

// queueEvents fills an empty queue. It removes the watches that the events name. spare is an unused watch descriptor.
func queueEvents(instance int, events []fileEvent, spare int) error {
	if len(events) == 0 {
		return nil
	}
	stage, err := eventStage()
	if err != nil {
		return err
	}
	name := strconv.FormatUint(replays.Add(1), 36)
	p := &replay{instance: instance}
	if p.dir, err = fsops.MakeDir(stage, name); err == nil {
		err = errors.Join(p.run(slices.Clone(events), spare), unix.Close(p.dir), fsops.RemoveAll(stage, name))
	}
	if err != nil {
		return fmt.Errorf("queue inotify events again: %w", err)
	}
	return nil
}

func (p *replay) run(events []fileEvent, spare int) error {
	if err := p.flood(spare); err != nil {
		return err
	}
	var err error
	overflowed := false
	for ; len(events) > 0 && err == nil; events = events[1:] {
		e, rest := events[0], events[1:]
		partner := -1
		if e.what() == unix.IN_MOVED_FROM {
			partner = slices.IndexFunc(rest, func(to fileEvent) bool { return to.what() == unix.IN_MOVED_TO && to.cookie == e.cookie })
		}
		switch {
		case e.what()&(unix.IN_ALL_EVENTS|unix.IN_IGNORED) == 0 || p.padding < 2:
			overflowed = true
		case partner >= 0: // one rename must make both, for them to have one cookie
			err = p.queue(e, rest[partner])
			events = slices.Delete(events, partner+1, partner+2)
		default:
			err = p.queue(e)
		}
	}
	if !overflowed {
		p.padding++ // the report of the overflow follows the padding
	}
	return errors.Join(err, p.skip(p.padding))
}

// flood leaves the queue exactly full, with the report of its overflow last.
func (p *replay) flood(id int) error {
	file, err := unix.Openat(p.dir, "padding", unix.O_CREAT|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	defer unix.Close(file)
	if err := addWatch(p.instance, id, fsops.ProcPath(file), unix.IN_MODIFY|unix.IN_ACCESS); err != nil {
		return err
	}
	defer removeWatch(p.instance, id)
	one := []byte{0}
	// FIONREAD walks the queue, so it is asked seldom.
	for before, size := -1, 0; size != before; {
		for range 1024 { // two sorts in turn, since like events merge
			_, errWrite := unix.Pwrite(file, one, 0)
			if _, err := unix.Pread(file, one, 0); err != nil || errWrite != nil {
				return errors.Join(errWrite, err)
			}
		}
		before = size
		if size, err = unix.IoctlGetInt(p.instance, unix.TIOCINQ); err != nil {
			return err
		}
		p.padding = size/unix.SizeofInotifyEvent - 1
	}
	return p.skip(1)
}

// skip reads events that have no name.
func (p *replay) skip(count int) error {
	p.padding -= count
	if count == 0 {
		return nil
	}
	_, err := unix.Read(p.instance, make([]byte, count*unix.SizeofInotifyEvent))
	return err
}

// queue adds one event, or the two halves of a rename.
func (p *replay) queue(events ...fileEvent) error {
	e, last := events[0], events[len(events)-1]
	scope, err := fsops.MakeDir(p.dir, "scene")
	if err != nil {
		return err
	}
	defer func() {
		removeWatch(p.instance, e.watch)
		removeWatch(p.instance, last.watch)
		unix.Close(scope)
		_ = fsops.RemoveAll(p.dir, "scene")
	}()
	// Each watch is on a node named for it: the event's subject or, if the event has a name, its directory.
	watched := func(e fileEvent) string { return fsops.ProcPath(scope) + "/" + strconv.Itoa(e.watch) }
	subject := func(e fileEvent) string {
		if e.name == "" {
			return watched(e)
		}
		return watched(e) + "/" + e.name
	}
	from, to := subject(e), fsops.ProcPath(scope)+"/elsewhere"
	mask := e.what() | last.what()
	switch {
	case len(events) == 2:
		to = subject(last)
	case mask == unix.IN_MOVED_TO:
		from, to = to, from
	}
	for _, e := range events {
		if e.name != "" {
			_ = unix.Mkdir(watched(e), 0o700)
		}
	}
	if mask != unix.IN_CREATE {
		if err := e.act(unix.IN_CREATE, from, ""); err != nil {
			return err
		}
	}
	for _, e := range events {
		removeWatch(p.instance, e.watch)
		if err := addWatch(p.instance, e.watch, watched(e), mask); err != nil {
			return err
		}
	}
	if err := p.skip(len(events)); err != nil {
		return err
	}
	if mask == unix.IN_IGNORED {
		return nil // removing the watch makes it
	}
	return e.act(e.what(), from, to)
}

// act does to a path what the kernel reports as an event.
func (e fileEvent) act(what uint32, subject, destination string) error {
	isDir := e.mask&unix.IN_ISDIR != 0
	keep, set := unix.Timespec{Nsec: unix.UTIME_OMIT}, unix.Timespec{Sec: 1}
	switch what {
	case unix.IN_CREATE:
		if isDir {
			return unix.Mkdir(subject, 0o700)
		}
		return unix.Mknod(subject, unix.S_IFREG|0o600, 0)
	case unix.IN_DELETE, unix.IN_DELETE_SELF:
		if isDir {
			return unix.Rmdir(subject)
		}
		return unix.Unlink(subject)
	case unix.IN_ACCESS:
		return unix.UtimesNano(subject, []unix.Timespec{set, keep})
	case unix.IN_MODIFY:
		return unix.UtimesNano(subject, []unix.Timespec{keep, set})
	case unix.IN_ATTRIB:
		return unix.UtimesNano(subject, []unix.Timespec{set, set})
	case unix.IN_MOVED_FROM, unix.IN_MOVED_TO, unix.IN_MOVE_SELF:
		return unix.Rename(subject, destination)
	}
	access := unix.O_RDONLY // for IN_OPEN and IN_CLOSE_NOWRITE
	if what == unix.IN_CLOSE_WRITE {
		access = unix.O_WRONLY
	}
	fd, err := unix.Open(subject, access|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}
