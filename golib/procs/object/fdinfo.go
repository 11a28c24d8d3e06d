package object

import (
	"os"
	"slices"
	"strconv"

	"deltabox/golib/sys/procfs"
)

// The kernel writes an fdinfo file anew each time that it has doubled its buffer, which lasts as long as the file is
// open. So the long ones, of large inotify instances and epoll sets, are kept open.
const longInfo = 32 << 10

// infoKey is a descriptor whose fdinfo is long.
type infoKey struct{ pid, fd int }

// readInfos reads the fdinfo of each of a process's descriptors.
func (c *capturer) readInfos(p *Process, dir procfs.Dir, fds []int) ([]procfs.Fields, error) {
	long := map[int]procfs.Fields{}
	for key, file := range c.tracker.longInfos(p.Task.ID) {
		if info, err := procfs.ReadFieldsAgain(file); err == nil { // or else the descriptor has gone
			long[key.fd] = info
		}
	}
	rest, err := dir.ReadEach(slices.DeleteFunc(slices.Clone(fds), func(fd int) bool { return long[fd] != "" }), "")
	if err != nil {
		return nil, err
	}
	infos := make([]procfs.Fields, len(fds))
	for i, fd := range fds {
		if infos[i] = long[fd]; infos[i] == "" {
			infos[i], rest = rest[0], rest[1:]
		}
		if key := (infoKey{p.Task.ID, fd}); len(infos[i]) >= longInfo && c.tracker != nil {
			c.shared[seenKey{key}] = true
			if file := c.tracker.fileOf(key); long[fd] == "" {
				file.close()
				file.info, _ = os.Open(procfs.Path(key.pid, "fdinfo/"+strconv.Itoa(fd))) // it only saves time
			}
		}
	}
	return infos, nil
}

func (t *Tracker) longInfos(pid int) map[infoKey]*os.File {
	if t == nil {
		return nil
	}
	found := map[infoKey]*os.File{}
	for key, file := range t.files {
		if key, is := key.(infoKey); is && key.pid == pid && file.info != nil {
			found[key] = file.info
		}
	}
	return found
}
