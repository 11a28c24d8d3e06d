package main

import (
	"encoding/binary"
	"errors"
	"os"
	"path"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// maxUntold bounds the changes that wait, in bytes as they are told. That is about 200,000 of them.
const maxUntold = 8 << 20

var errOverflow = errors.New("changes have been lost, because there were too many that nobody had read")

var kinds = []struct {
	mask uint32
	name string
}{
	{unix.IN_CREATE | unix.IN_MOVED_TO, "CREATE"},
	{unix.IN_MODIFY, "WRITE"},
	{unix.IN_DELETE | unix.IN_DELETE_SELF, "REMOVE"},
	{unix.IN_MOVED_FROM | unix.IN_MOVE_SELF, "RENAME"},
	{unix.IN_ATTRIB, "CHMOD"},
}

// tree is the watched directories. Names are relative to the top, whose own is ".".
type tree struct {
	top       string
	recursive bool
	inotify   int

	mu      sync.Mutex // guards the rest
	changed *sync.Cond
	dirs    map[int]string
	untold  []string
	size    int
	err     error
	buffer  [64 << 10]byte
}

func watch(top string, recursive bool) *tree {
	t := &tree{top: top, recursive: recursive, dirs: map[int]string{}}
	t.changed = sync.NewCond(&t.mu)
	var err error
	if t.inotify, err = unix.InotifyInit1(unix.IN_NONBLOCK); err != nil {
		t.fail("the host has no inotify instance left (fs.inotify.max_user_instances)", err)
	} else {
		t.add(".", false)
	}
	return t
}

func (t *tree) fail(what string, err error) {
	if t.err == nil {
		t.err = errors.New(what + ": " + err.Error())
	}
}

// add watches a directory. What a new one holds by now was made before its watch, and so is told of here.
func (t *tree) add(dir string, isNew bool) {
	mask := uint32(unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK)
	for _, kind := range kinds {
		mask |= kind.mask
	}
	if dir != "." {
		mask |= unix.IN_DONT_FOLLOW
	}
	id, err := unix.InotifyAddWatch(t.inotify, t.top+"/"+dir, mask)
	if errors.Is(err, unix.ENOSPC) {
		t.fail("the host has no inotify watch left (fs.inotify.max_user_watches)", err)
	} else if err != nil && (dir == "." || !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR)) {
		t.fail("watch "+dir, err)
	}
	if err != nil {
		return
	}
	if t.dirs[id] = dir; !t.recursive {
		return
	}
	entries, _ := os.ReadDir(t.top + "/" + dir) // it may have gone again
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		if isNew {
			t.note("CREATE", name)
			if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
				t.note("WRITE", name)
			}
		}
		if entry.IsDir() && t.err == nil {
			t.add(name, isNew)
		}
	}
}

// forget ends the watches of a tree that has been moved. If it has stayed inside, it is added again under its new name.
func (t *tree) forget(dir string) {
	for id, name := range t.dirs {
		if name == dir || strings.HasPrefix(name, dir+"/") {
			_, _ = unix.InotifyRmWatch(t.inotify, uint32(id)) // it may have been removed too
			delete(t.dirs, id)
		}
	}
}

// note joins a change with an equal one just before it, as the kernel does.
func (t *tree) note(kind, name string) {
	change := kind + " " + strconv.Quote(name)
	if t.err != nil || len(t.untold) > 0 && t.untold[len(t.untold)-1] == change {
		return
	} else if t.size += len(change); t.size > maxUntold {
		t.err = errOverflow
		return
	}
	t.untold = append(t.untold, change)
}

// follow reads changes as they come, so that new directories are watched early and the kernel's queue stays short.
func (t *tree) follow() {
	for failed := false; !failed; {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(t.inotify), Events: unix.POLLIN}}, -1) // the read will say
		t.mu.Lock()
		t.read()
		failed = t.err != nil
		t.mu.Unlock()
		t.changed.Signal()
	}
}

// read takes what the kernel has now, and not what a busy writer adds meanwhile.
func (t *tree) read() {
	queued, _ := unix.IoctlGetUint32(t.inotify, unix.TIOCINQ)
	for left := int(queued); left > 0 && t.err == nil; {
		n, err := unix.Read(t.inotify, t.buffer[:])
		if err != nil {
			t.fail("read changes", err)
			return
		}
		for events := t.buffer[:n]; len(events) > 0; {
			field := func(i int) uint32 { return binary.NativeEndian.Uint32(events[4*i:]) }
			end := unix.SizeofInotifyEvent + field(3)
			t.handle(int(int32(field(0))), field(1), unix.ByteSliceToString(events[unix.SizeofInotifyEvent:end]))
			events = events[end:]
		}
		left -= n
	}
}

func (t *tree) handle(id int, mask uint32, entry string) {
	dir, watched := t.dirs[id]
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		t.err = errOverflow
	case mask&unix.IN_IGNORED != 0:
		delete(t.dirs, id)
	case watched && (entry != "" || dir == "."): // any other directory's own changes are told by its parent
		name := path.Join(dir, entry)
		for _, kind := range kinds {
			if mask&kind.mask != 0 {
				t.note(kind.name, name)
			}
		}
		if isDir := t.recursive && mask&unix.IN_ISDIR != 0; isDir && mask&unix.IN_MOVED_FROM != 0 {
			t.forget(name)
		} else if isDir && mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0 {
			t.add(name, mask&unix.IN_CREATE != 0)
		}
	}
}

func (t *tree) answer(verb string) (changes []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.read(); verb == "wait" && len(t.untold) == 0 && t.err == nil; {
		t.changed.Wait()
	}
	if verb != "check" {
		changes, t.untold, t.size = t.untold, nil, 0
	}
	if len(changes) == 0 && t.err != nil {
		return []string{"ERROR " + strconv.Quote(t.err.Error())}
	}
	return changes
}
