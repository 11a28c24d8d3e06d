package object

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

func init() {
	kinds = append(kinds, kind{claims: isWatcher, capture: captureWatcher})
}

// setNextWatch is INOTIFY_IOC_SETNEXTWD.
const setNextWatch = 0x40044900

// watcher is an inotify instance. Its watches are on one mount's inodes, so each restore needs a new instance.
type watcher struct {
	watches []*watch    `stored:"watches"`
	events  []fileEvent `stored:"events"`
	next    int         `stored:"next"`   // the watch descriptor that it would give next
	holder  *place      `stored:"holder"` //nolint:unused // older checkpoints have it
}

type watch struct {
	id   int    `stored:"id"`
	mask uint32 `stored:"mask"`
	// The kernel shows only these of what is watched.
	device uint64 `stored:"device"`
	inode  uint64 `stored:"inode"`
	// It is found at a path, or else is behind a description.
	path   string       `stored:"path"`
	behind *description `stored:"behind"`
}

func isWatcher(d *descriptor) bool { return d.isAnonymous("inotify") }

func captureWatcher(c *capturer, d *descriptor) (object, error) {
	if d.flags&unix.O_ASYNC != 0 { // putting events back would signal
		return nil, d.refuse("with signal-driven I/O")
	}
	key := watcherKey{d.owner.Task.ID, -1}
	if d.record.holder != nil {
		key.fd = d.record.holder.fd
	}
	index := c.tracker.watchesOf(key)
	c.shared[seenKey{key}] = true
	if err := c.hold(d); err != nil {
		return nil, err
	}
	live, err := newLiveWatcher(d)
	if err != nil {
		return nil, err
	}
	c.set.tied = true // a watch follows its file neither to another mount nor into a merged layer
	c.repairs = append(c.repairs, func() error {
		unknown := index.confirm(c.scope.Tree, live.watches)
		lost := c.findWatched(d, unknown)
		index.add(c.scope.Tree, unknown)
		return cmp.Or(lost, live.settle(c))
	})
	return live.watcher, nil
}

// liveWatcher is an instance that the sandbox holds, while the helper works on the files that it watches.
type liveWatcher struct {
	*watcher
	*descriptor
	// unread is the size of its queue beforehand. Whatever follows comes of that work.
	unread int
}

func newLiveWatcher(d *descriptor) (w *liveWatcher, err error) {
	w = &liveWatcher{watcher: &watcher{}, descriptor: d}
	for line := range strings.Lines(string(d.info)) {
		if rest, found := strings.CutPrefix(line, "inotify "); found {
			w.watches = append(w.watches, parseWatch(rest))
		}
	}
	if w.unread, err = unix.IoctlGetInt(d.local(), unix.TIOCINQ); err != nil {
		return nil, fmt.Errorf("measure an inotify queue: %w", err)
	}
	return w, nil
}

// settle takes the events, for they cannot be read otherwise, and puts back those that were there beforehand.
// It also makes again the watches that are given, which the caller has removed.
func (w *liveWatcher) settle(c *capturer, removed ...*watch) (err error) {
	open := func(one *watch) (int, error) {
		if one.behind != nil {
			_ = c.trim()
			return duplicate(c.descriptorOf(one.behind).local())
		}
		return one.openPath(c.scope.Tree)
	}
	// To put an event back, its watch must be made again. If that cannot be, the queue keeps the helper's events too.
	if w.unread > 0 && slices.ContainsFunc(w.watches, (*watch).isLost) {
		return addWatches(w.local(), removed, open)
	}
	queue, err := takeQueue(w.local())
	if err != nil {
		return err
	}
	w.events = parseEvents(queue[:min(w.unread, len(queue))])
	if w.next, err = nextWatchID(w.local()); err != nil {
		return err
	}
	named := map[int]bool{}
	for _, e := range w.events {
		named[e.watch] = true
	}
	for _, one := range w.watches {
		if !one.isLost() && (named[one.id] || one.mask&unix.IN_ONESHOT != 0) {
			removed = append(removed, one)
		}
	}
	return w.fill(w.local(), removed, open)
}

func (w *watch) isLost() bool { return w.path == "" && w.behind == nil }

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

func addWatches(fd int, watches []*watch, open func(*watch) (int, error)) (first error) {
	for _, one := range watches {
		node, err := open(one)
		if err == nil {
			// A mask may not be empty, and IN_UNMOUNT is reported whatever the mask.
			err = addWatch(fd, one.id, fsops.ProcPath(node), one.mask|unix.IN_UNMOUNT)
			unix.Close(node)
		}
		first = cmp.Or(first, err)
	}
	return first
}

// fill gives an instance with an empty queue the events, and the watches that it lacks.
func (w *watcher) fill(fd int, lacking []*watch, open func(*watch) (int, error)) error {
	return errors.Join(queueEvents(fd, w.events, w.next), addWatches(fd, lacking, open), unix.IoctlSetInt(fd, setNextWatch, w.next))
}

func (w *watcher) rebuild(r *rebuilder) (int, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	if err != nil {
		return -1, fmt.Errorf("make an inotify instance, of which fs.inotify.max_user_instances is the limit: %w", err)
	}
	open := func(one *watch) (int, error) {
		if one.behind == nil {
			return one.openPath(r.scope.Tree)
		}
		file, err := r.local(one.behind)
		if err != nil {
			return -1, err
		}
		return duplicate(file)
	}
	r.inStage(watchStage, func() error {
		instance, err := r.local(r.byObject[w].description)
		if err != nil {
			return err
		}
		key := watcherKey{}
		if home := r.byObject[w].home; home != nil {
			key = watcherKey{r.task(home.process).ID, home.fd}
		}
		const worthAThread = 32
		index := r.scope.Tracker.watchesOf(key)
		index.add(r.scope.Tree, w.watches)
		if len(w.watches) < worthAThread || key == (watcherKey{}) {
			return w.fill(instance, w.watches, open)
		}
		nameless := slices.DeleteFunc(slices.Clone(w.watches), func(one *watch) bool { return one.path != "" })
		return errors.Join(w.fill(instance, nameless, open), index.watchAll(r.scope.Tree, instance), unix.IoctlSetInt(instance, setNextWatch, w.next))
	})
	return fd, nil
}

func (w *watch) openPath(tree Tree) (int, error) {
	fd, err := openIn(tree, w.path, unix.O_PATH|unix.O_NOFOLLOW)
	if err == nil {
		watchedPaths.remember(kernelInode(fd), w.path)
	}
	return fd, err
}

// parseWatch takes "wd:3 ino:9e7e sdev:800013 mask:800afce ...".
func parseWatch(line string) *watch {
	next := func() uint64 {
		var word string
		word, line, _ = strings.Cut(line[strings.IndexByte(line, ':')+1:], " ")
		value, _ := strconv.ParseUint(word, 16, 64)
		return value
	}
	id, inode, device, mask := next(), next(), next(), next()
	const minorBits = 20 // of the kernel's own dev_t
	return &watch{id: int(id), mask: uint32(mask), inode: inode, device: unix.Mkdev(uint32(device>>minorBits), uint32(device&(1<<minorBits-1)))}
}
