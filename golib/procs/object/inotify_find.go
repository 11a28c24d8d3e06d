package object

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/procfs"
)

// pathHints spares each checkpoint the search that the first one makes. A hint may be wrong, and is checked.
type pathHints struct {
	mu    sync.Mutex
	paths map[uint64]string // by inode
}

var watchedPaths pathHints

func (h *pathHints) remember(inode uint64, path string) {
	const most = 1 << 18
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.paths == nil || len(h.paths) >= most {
		h.paths = map[uint64]string{}
	}
	h.paths[inode] = path
}

func (h *pathHints) recall(inode uint64) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.paths[inode]
}

// watchSearch finds the files that an inotify instance watches. The kernel gives only their inode
// numbers, and an overlay cannot open a file by its handle.
type watchSearch struct {
	*capturer
	instance int
	missing  map[uint64][]*watch // by inode
	found    int
}

// findWatched gives each watch its path or description, and refuses if it cannot do so for all of them.
func (c *capturer) findWatched(d *descriptor, watches []*watch) error {
	s := &watchSearch{capturer: c, instance: d.local(), missing: map[uint64][]*watch{}}
	if len(watches) == 0 {
		return nil
	}
	mounts, err := mountsOf(d.owner.Task.ID)
	if err != nil {
		return err
	}
	for _, w := range watches {
		s.missing[w.inode] = append(s.missing[w.inode], w)
	}
	for _, w := range watches {
		if hint := watchedPaths.recall(w.inode); hint != "" {
			s.tryPath(hint, mounts)
		}
	}
	s.tryNameless(mounts)
	// A directory entry seldom gives another number than the kernel's own, and to open each one costs far more.
	for _, thorough := range []bool{false, true} {
		for _, m := range mounts {
			if s.lacksOn(m.device) {
				s.walk(m, mounts, thorough)
			}
		}
	}
	if i := slices.IndexFunc(watches, (*watch).isLost); i >= 0 {
		return d.refuse(fmt.Sprintf("whose watch %d is on a file that no path leads to", watches[i].id))
	}
	return nil
}

func (s *watchSearch) lacksOn(device uint64) bool {
	for _, watches := range s.missing {
		if slices.ContainsFunc(watches, func(w *watch) bool { return w.device == device }) {
			return true
		}
	}
	return false
}

// claim gives the watch that is on a file, if one is, and counts it as found.
func (s *watchSearch) claim(fd int, mounts []mountPoint) *watch {
	var stat unix.Statx_t
	if unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &stat) != nil {
		return nil
	}
	device := unix.Mkdev(stat.Dev_major, stat.Dev_minor) // for a file of an overlay, that of its layer
	if i := slices.IndexFunc(mounts, func(m mountPoint) bool { return m.id == stat.Mnt_id }); i >= 0 {
		device = mounts[i].device
	}
	inode := kernelInode(fd)
	watches := s.missing[inode]
	i := slices.IndexFunc(watches, func(w *watch) bool { return w.device == device })
	// Numbers repeat within an overlay. The search itself may have used up a watch that fires only once.
	if i < 0 || watches[i].mask&unix.IN_ONESHOT == 0 && !s.isWatched(fd) {
		return nil
	}
	found := watches[i]
	if s.missing[inode] = slices.Delete(watches, i, i+1); len(watches) == 1 {
		delete(s.missing, inode)
	}
	s.found++
	return found
}

// kernelInode is the number that fdinfo shows. For a file with hard links that was copied up, stat shows another.
func kernelInode(fd int) uint64 {
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) == nil && fsops.IsDir(&stat) {
		return stat.Ino
	}
	info, _ := procfs.ReadFields(self, "fdinfo/"+strconv.Itoa(fd))
	return cmp.Or(info.Number("ino", 10), stat.Ino)
}

func (s *watchSearch) isWatched(fd int) bool {
	id, err := unix.InotifyAddWatch(s.instance, fsops.ProcPath(fd), unix.IN_DELETE_SELF|unix.IN_MASK_CREATE)
	if err == nil {
		removeWatch(s.instance, id)
		_ = unix.IoctlSetInt(s.instance, setNextWatch, id)
	}
	return errors.Is(err, unix.EEXIST)
}

func (s *watchSearch) tryPath(name string, mounts []mountPoint) {
	fd, err := openIn(s.scope.Tree, name, unix.O_PATH|unix.O_NOFOLLOW)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	if w := s.claim(fd, mounts); w != nil {
		w.path = name
		watchedPaths.remember(w.inode, name)
	}
}

// tryNameless looks among the open files that have no path.
func (s *watchSearch) tryNameless(mounts []mountPoint) {
	for _, d := range s.described {
		if d.linked || !d.onView && s.missing[d.stat.Ino] == nil || d.record.object == nil {
			continue
		}
		_ = s.trim()
		if w := s.claim(d.local(), mounts); w != nil {
			w.behind = d.record
		}
	}
}

// walk searches one mount, breadth first, for what is watched is seldom deep.
func (s *watchSearch) walk(m mountPoint, mounts []mountPoint, thorough bool) {
	s.tryPath(m.path, mounts)
	for queue, lacking := []string{m.path}, s.lacksOn(m.device); len(queue) > 0 && lacking; queue = queue[1:] {
		dir, err := openIn(s.scope.Tree, queue[0], unix.O_PATH|unix.O_DIRECTORY)
		if err != nil {
			continue
		}
		found := s.found
		for _, entry := range entriesOn(dir, m.id) {
			var stat unix.Stat_t
			isDir := entry.kind == unix.DT_DIR
			if (isDir || entry.kind == unix.DT_UNKNOWN) && unix.Fstatat(dir, entry.name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil {
				entry.inode, isDir = stat.Ino, fsops.IsDir(&stat)
			}
			if thorough || s.missing[entry.inode] != nil {
				s.tryPath(path.Join(queue[0], entry.name), mounts)
			}
			if isDir {
				queue = append(queue, path.Join(queue[0], entry.name))
			}
		}
		unix.Close(dir)
		lacking = found == s.found || s.lacksOn(m.device)
	}
}

// entriesOn lists a directory if it is on a given mount.
func entriesOn(dir int, mount uint64) []dirent {
	if id, err := mountOf(dir); err != nil || id != mount {
		return nil
	}
	fd, err := reopenQuietly(dir)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	entries, _ := readEntries(fd)
	return slices.DeleteFunc(entries, dirent.isDots)
}

type mountPoint struct {
	id, device uint64
	path       string
}

var mountEscapes = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

func mountsOf(pid int) (mounts []mountPoint, err error) {
	table, err := procfs.Read(pid, "mountinfo")
	for line := range strings.Lines(table) {
		words := strings.Split(line, " ")
		var major, minor uint32
		id, _ := strconv.ParseUint(words[0], 10, 64)
		_, _ = fmt.Sscanf(words[2], "%d:%d", &major, &minor)
		mounts = append(mounts, mountPoint{id: id, device: unix.Mkdev(major, minor), path: mountEscapes.Replace(words[4])})
	}
	return mounts, err
}
