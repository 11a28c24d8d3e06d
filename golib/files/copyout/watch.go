package copyout

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

// Processes that cannot move never get an empty upper directory. So that a scan need not look at all of a large one,
// inotify says which names may have changed. A file's data changes only through a descriptor or a mapping, which was
// either there at the last scan or has been opened since: so writes that send no event are covered by IN_OPEN.
//
// Each directory is watched twice. Only the upper one hears of copy-ups and whiteouts. Only the overlay's has the right
// name for a file that is opened: underneath, overlayfs goes on using the first that the file had.

const (
	// worthWatching is the number of entries from which an upper directory is watched.
	worthWatching = 500
	// maxWatches leaves most of the user's quota to others.
	maxWatches = 16 << 10

	arrivals    = unix.IN_CREATE | unix.IN_MOVED_TO
	upperEvents = arrivals | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_ATTRIB
	shownEvents = unix.IN_OPEN | unix.IN_MODIFY | unix.IN_ATTRIB
)

// Watcher is one inotify instance, for the upper directories of all sandboxes.
type Watcher struct {
	fd   int
	mu   sync.Mutex // guards the rest, and every Watch
	dirs map[int32]watchedDir
}

type watchedDir struct {
	watch *Watch
	id    int32 // of the watch on the upper directory, by which both are known
	// These are as of the last scan that came to it. One that has moved since is under a name that has been replaced.
	parent int32
	name   string
}

// NewWatcher gives nil if the user has no instance left.
func NewWatcher() *Watcher {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil
	}
	return &Watcher{fd: fd, dirs: map[int32]watchedDir{}}
}

// Close must follow the last scan.
func (w *Watcher) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	fsops.Close(w.fd)
	w.fd = -1
}

// suspects has, for each directory, the names to look at. One is true if another file may have taken it.
type suspects map[int32]map[string]bool

func (s suspects) add(dir int32, name string, replaced bool) {
	if s[dir] == nil {
		s[dir] = map[string]bool{}
	}
	s[dir][name] = s[dir][name] || replaced
}

// Watch is that of one upper directory.
type Watch struct {
	watcher *Watcher
	heard   suspects // nil if an event may have been missed
	// since is the manifest that heard starts from.
	since *Manifest
	ended bool
}

// NewWatch gives nil for nil.
func (w *Watcher) NewWatch() *Watch {
	if w == nil {
		return nil
	}
	return &Watch{watcher: w, heard: suspects{}}
}

// add takes an upper directory, and its path in an overlay. It gives zero, and ends the watch, if it cannot watch both.
func (x *Watch) add(upper, overlay int, path string, parent int32, name string) int32 {
	w := x.watcher
	w.mu.Lock()
	defer w.mu.Unlock()
	if x.ended {
		return 0
	}
	shown, err := fsops.OpenBeneath(overlay, path, unix.O_PATH|unix.O_DIRECTORY)
	defer fsops.Close(shown)
	dir := watchedDir{watch: x, parent: parent, name: name}
	watch := func(fd int, events uint32) bool {
		id, err := unix.InotifyAddWatch(w.fd, fsops.ProcPath(fd), events)
		if err == nil {
			dir.id = cmp.Or(dir.id, int32(id))
			w.dirs[int32(id)] = dir
		}
		return err == nil
	}
	if err != nil || len(w.dirs) >= maxWatches || !watch(upper, upperEvents) || !watch(shown, shownEvents) {
		x.end()
		return 0
	}
	return dir.id
}

// Close accepts nil.
func (x *Watch) Close() {
	if x != nil {
		x.watcher.mu.Lock()
		defer x.watcher.mu.Unlock()
		x.end()
	}
}

func (x *Watch) end() {
	if x.ended {
		return
	}
	x.ended, x.heard = true, nil
	for id, dir := range x.watcher.dirs {
		if dir.watch == x {
			_, _ = unix.InotifyRmWatch(x.watcher.fd, uint32(id)) // its directory may have gone
			delete(x.watcher.dirs, id)
		}
	}
}

// take gives what has been heard since the last call, with the directories that lead there, or nil if that may not be all.
func (x *Watch) take() suspects {
	w := x.watcher
	w.mu.Lock()
	defer w.mu.Unlock()
	w.drain()
	heard := x.heard
	for _, id := range slices.Collect(maps.Keys(heard)) {
		for dir := w.dirs[id]; dir.parent != 0; dir = w.dirs[dir.parent] {
			if _, done := heard[dir.parent][dir.name]; done {
				break
			}
			heard.add(dir.parent, dir.name, false)
		}
	}
	if !x.ended {
		x.heard = suspects{}
	}
	return heard
}

// drain reads what is queued now. Other sandboxes may go on adding to it.
func (w *Watcher) drain() {
	size, err := unix.IoctlGetInt(w.fd, unix.TIOCINQ)
	queued := make([]byte, max(size, 0))
	if size > 0 {
		size, err = unix.Read(w.fd, queued)
	}
	overflowed := err != nil || size != len(queued)
	for !overflowed && len(queued) > 0 {
		id, mask, length := int32(binary.NativeEndian.Uint32(queued)), binary.NativeEndian.Uint32(queued[4:]), binary.NativeEndian.Uint32(queued[12:])
		name := unix.ByteSliceToString(queued[unix.SizeofInotifyEvent:][:length])
		queued, overflowed = queued[unix.SizeofInotifyEvent+length:], mask&unix.IN_Q_OVERFLOW != 0
		switch dir, known := w.dirs[id]; {
		case mask&unix.IN_IGNORED != 0:
			delete(w.dirs, id)
		case known && dir.watch.heard != nil && name != "" && mask != unix.IN_OPEN|unix.IN_ISDIR:
			if dir.watch.heard.add(dir.id, name, mask&arrivals != 0); len(dir.watch.heard[dir.id]) > maxWatches {
				dir.watch.heard = nil // a sandbox that takes no checkpoint must not fill the memory
			}
		}
	}
	if overflowed {
		for _, dir := range w.dirs {
			dir.watch.heard = nil
		}
	}
}

// suspect adds a path, and the directories that lead to it, as far as a manifest has them.
func (s suspects) suspect(root *Manifest, path string) {
	for name := range strings.SplitSeq(path, "/") {
		if !root.isDir() {
			return
		}
		s.add(root.watch, name, false)
		root = root.children[name]
	}
}
