package object

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/threads"
)

// watchIndex remembers where the files are that one inotify instance watches. A file keeps its path as long as the
// directory at the path above it has not changed, so a checkpoint looks at those directories alone.
type watchIndex struct {
	dirs map[string]*watchedDir
	byID map[int]*watchedEntry
}

// watcherKey is the descriptor through which an instance is found. Another may take its place, with other inodes.
type watcherKey struct{ pid, fd int }

type watchedDir struct {
	path string
	// stamp is zero if the directory could change without changing it.
	stamp   dirStamp
	entries []*watchedEntry
}

type dirStamp struct {
	file    fileNumber
	changed unix.Timespec
}

type fileNumber struct{ device, inode uint64 }

type watchedEntry struct {
	*watch
	// file is zero until it has been looked up. lost says that the path may lead elsewhere.
	file fileNumber
	lost bool
	// parentDevice is that of the overlay, where a file shows its layer's.
	parentDevice uint64
}

func (e *watchedEntry) isOf(w *watch) bool {
	return !e.lost && e.file.inode == w.inode && (e.file.device == w.device || e.parentDevice == w.device)
}

func (e *watchedEntry) name() string {
	if e.path == "/" {
		return "."
	}
	return path.Base(e.path)
}

func (t *Tracker) watchesOf(key watcherKey) *watchIndex {
	file := t.fileOf(key)
	if file.watches == nil {
		file.watches = &watchIndex{dirs: map[string]*watchedDir{}, byID: map[int]*watchedEntry{}}
	}
	return file.watches
}

// add takes watches that have been found at their paths just now.
func (x *watchIndex) add(tree Tree, watches []*watch) {
	touched := map[*watchedDir]bool{}
	for _, w := range watches {
		if w.path == "" {
			continue
		}
		parent := path.Dir(w.path)
		if x.dirs[parent] == nil {
			x.dirs[parent] = &watchedDir{path: parent}
		}
		dir, entry := x.dirs[parent], &watchedEntry{watch: w}
		dir.entries, x.byID[w.id], touched[dir] = append(dir.entries, entry), entry, true
	}
	refreshAll(tree, slices.Collect(maps.Keys(touched)))
}

func refreshAll(tree Tree, dirs []*watchedDir) {
	const share = 16
	_ = threads.Spread(len(dirs), share, func(i int) error {
		dirs[i].refresh(tree)
		return nil
	})
}

// refresh looks up the entries that are new, and the others if the directory has changed.
func (d *watchedDir) refresh(tree Tree) {
	var stat unix.Stat_t
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now)
	fd, err := openIn(tree, d.path, unix.O_PATH|unix.O_DIRECTORY)
	if err == nil {
		defer unix.Close(fd)
		err = unix.Fstat(fd, &stat)
	}
	stamp := dirStamp{fileNumber{stat.Dev, stat.Ino}, stat.Ctim}
	same := err == nil && stamp == d.stamp
	// Times advance by the kernel's ticks, and on some file systems by seconds.
	if d.stamp = stamp; stat.Ctim.Nano() >= now.Nano() || stat.Ctim.Nsec == 0 && stat.Ctim.Sec+2 > now.Sec {
		d.stamp = dirStamp{}
	}
	for _, e := range d.entries {
		isNew := e.file == fileNumber{}
		if same && !isNew {
			continue
		}
		if err != nil || unix.Fstatat(fd, e.name(), &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
			e.lost = true
			continue
		}
		// An overlay may have an inode for each link of a file, and a watch is on one of them.
		file := fileNumber{stat.Dev, stat.Ino}
		e.file, e.lost = file, e.lost || !isNew && (file != e.file || stat.Nlink > 1 && !fsops.IsDir(&stat))
		e.parentDevice = stamp.file.device
	}
}

// confirm gives their paths to the watches that still have them, forgets all others, and gives those that have none.
func (x *watchIndex) confirm(tree Tree, watches []*watch) (unknown []*watch) {
	refreshAll(tree, slices.Collect(maps.Values(x.dirs)))
	for _, w := range watches {
		if e := x.byID[w.id]; e != nil && e.isOf(w) {
			w.path, e.watch = e.path, w
			continue
		} else if e != nil {
			watchedPaths.remember(w.inode, e.path)
		}
		unknown = append(unknown, w)
	}
	if len(watches)-len(unknown) < len(x.byID) {
		x.keepOnly(watches)
	}
	return unknown
}

func (x *watchIndex) keepOnly(watches []*watch) {
	kept := map[int]*watchedEntry{}
	for _, w := range watches {
		if w.path != "" {
			kept[w.id] = x.byID[w.id]
		}
	}
	x.byID = kept
	maps.DeleteFunc(x.dirs, func(_ string, dir *watchedDir) bool {
		dir.entries = slices.DeleteFunc(dir.entries, func(e *watchedEntry) bool { return kept[e.id] != e })
		return len(dir.entries) == 0
	})
}

// watchAll gives an instance the watches of a new index. inotify_add_watch(2) takes only a path, and to reach a
// descriptor through /proc costs more than the rest, so a thread of its own goes from one directory to the next.
func (x *watchIndex) watchAll(tree Tree, instance int) error {
	return threads.Once(func() (first error) {
		for _, dir := range x.dirs {
			fd, err := openIn(tree, dir.path, unix.O_PATH|unix.O_DIRECTORY)
			if err != nil {
				return err
			}
			err = unix.Fchdir(fd)
			if unix.Close(fd); err != nil {
				return fmt.Errorf("enter %s: %w", dir.path, err)
			}
			for _, e := range dir.entries {
				first = cmp.Or(first, addWatch(instance, e.id, e.name(), e.mask|unix.IN_UNMOUNT|unix.IN_DONT_FOLLOW))
				watchedPaths.remember(e.file.inode, e.path)
			}
		}
		// The thread ends a little later, and must not hold the view's mounts meanwhile.
		return cmp.Or(first, unix.Chdir("/"))
	})
}
