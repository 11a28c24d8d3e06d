package object

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/helper/view/fsops"
)

func init() {
	kinds = append(kinds, kind{claims: func(d *descriptor) bool { return d.isAnonymous("inotify") }, capture: captureWatcher})
}

// setNextWatch is INOTIFY_IOC_SETNEXTWD.
const setNextWatch = 0x40044900

// watcher is an inotify instance. Its watches are on one mount's inodes, so each new mount needs a new instance.
type watcher struct {
	watches []*watch
	events  []fileEvent
	next    int // the watch descriptor that it would give next
}

type watch struct {
	id   int
	mask uint32
	// The kernel shows only these of what is watched.
	device, inode uint64
	// It is found at a path, or else is behind a description.
	path   string
	behind *description
}

func (*watcher) livesOnMount() {}

func captureWatcher(c *capturer, d *descriptor) (object, error) {
	if d.flags&unix.O_ASYNC != 0 { // putting events back would signal
		return nil, d.refuse("with signal-driven I/O")
	}
	w := &watcher{}
	for line := range strings.Lines(string(d.info)) {
		if rest, found := strings.CutPrefix(line, "inotify "); found {
			w.watches = append(w.watches, parseWatch(rest))
		}
	}
	// Whatever is queued after these bytes comes of the checkpoint's own reading.
	unread, err := unix.IoctlGetInt(d.local, unix.TIOCINQ)
	if err != nil {
		return nil, fmt.Errorf("measure an inotify queue: %w", err)
	}
	c.repairs = append(c.repairs, func() error { return w.record(c, d, unread) })
	return w, nil
}

// record takes the events, for they cannot be read otherwise, and puts them back.
func (w *watcher) record(c *capturer, d *descriptor, unread int) error {
	nodes, lost := c.findWatched(d, w.watches)
	if lost != nil && unread > 0 {
		return lost // to put events back, their watches must be made again
	}
	queue, err := takeQueue(d.local)
	if err != nil {
		return err
	}
	w.events = parseEvents(queue[:min(unread, len(queue))])
	if w.next, err = nextWatchID(d.local); err != nil {
		return err
	}
	return cmp.Or(lost, w.fill(d.local, nodes))
}

// nextWatchID finds out by using it up, on an instance whose queue is empty.
func nextWatchID(fd int) (int, error) {
	stage, err := eventStage()
	if err != nil {
		return 0, err
	}
	id, err := unix.InotifyAddWatch(fd, fsops.ProcPath(stage), unix.IN_DELETE_SELF)
	if err != nil {
		return 0, fmt.Errorf("add an inotify watch, of which fs.inotify.max_user_watches is the limit: %w", err)
	}
	removeWatch(fd, id)
	_, err = takeQueue(fd)
	return id, err
}

func removeWatch(fd, id int) { _, _ = unix.InotifyRmWatch(fd, uint32(id)) }

// addWatch makes a watch with a chosen descriptor. If the instance has it already, nothing changes.
func addWatch(fd, id int, path string, mask uint32) error {
	err := unix.IoctlSetInt(fd, setNextWatch, id)
	given := id
	if err == nil {
		given, err = unix.InotifyAddWatch(fd, path, mask)
	}
	if err != nil {
		return fmt.Errorf("add an inotify watch, of which fs.inotify.max_user_watches is the limit: %w", err)
	}
	if given != id {
		return fmt.Errorf("inotify watch %d came back as %d", id, given)
	}
	return nil
}

// fill gives an instance with an empty queue the events and the watches. nodes are the watched files.
func (w *watcher) fill(fd int, nodes map[*watch]int) error {
	err := queueEvents(fd, w.events, w.next)
	for one, node := range nodes {
		// A mask may not be empty, and IN_UNMOUNT is reported whatever the mask.
		err = cmp.Or(err, addWatch(fd, one.id, fsops.ProcPath(node), one.mask|unix.IN_UNMOUNT))
	}
	return errors.Join(err, unix.IoctlSetInt(fd, setNextWatch, w.next))
}

func (w *watcher) rebuild(r *rebuilder) (int, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	if err != nil {
		return -1, fmt.Errorf("make an inotify instance, of which fs.inotify.max_user_instances is the limit: %w", err)
	}
	nodes := map[*watch]int{}
	for _, one := range w.watches {
		if nodes[one], err = one.open(r); err != nil {
			return unlessFailed(fd, err)
		}
	}
	r.inStage(watchStage, func() error { return w.fill(fd, nodes) })
	return fd, nil
}

func (w *watch) open(r *rebuilder) (int, error) {
	if w.behind != nil {
		return r.local(w.behind)
	}
	fd, err := openIn(r.scene.Tree, w.path, unix.O_PATH|unix.O_NOFOLLOW)
	if err != nil {
		return -1, err
	}
	r.own(fd)
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) == nil {
		watchedPaths.remember(stat.Ino, w.path)
	}
	return fd, nil
}

func parseWatch(line string) *watch {
	values := map[string]uint64{}
	for word := range strings.FieldsSeq(line) {
		name, value, _ := strings.Cut(word, ":")
		values[name], _ = strconv.ParseUint(value, 16, 64)
	}
	const minorBits = 20 // of the kernel's own dev_t
	device := unix.Mkdev(uint32(values["sdev"]>>minorBits), uint32(values["sdev"]&(1<<minorBits-1)))
	return &watch{id: int(values["wd"]), mask: uint32(values["mask"]), device: device, inode: values["ino"]}
}
