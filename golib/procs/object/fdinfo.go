package object

import (
	"os"
	"slices"
	"strconv"

	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/threads"
)

// The kernel writes an fdinfo file anew each time that it has doubled its buffer, which lasts as long as the file is
// open. So the long ones, of large inotify instances and epoll sets, are kept open.
const longInfo = 32 << 10

// infoKey is a descriptor whose fdinfo is long.
type infoKey struct{ pid, fd int }

// table is a process's descriptors, and the fdinfo of each.
type table struct {
	fds   []int
	infos []procfs.Fields
	// kept has those that were read through a file that is open.
	kept map[int]procfs.Fields
}

// readTables reads that of each process.
func (c *capturer) readTables() ([]table, error) {
	processes := c.scope.Processes
	tables := make([]table, len(processes))
	err := threads.Spread(len(tables), 1, func(i int) error { return tables[i].read(processes[i].Task.ID, c.tracker) })
	for i := 0; i < len(tables) && err == nil && c.tracker != nil; i++ {
		for at, fd := range tables[i].fds {
			if len(tables[i].infos[at]) < longInfo {
				continue
			}
			key := infoKey{processes[i].Task.ID, fd}
			c.shared[seenKey{key}] = true
			if file := c.tracker.fileOf(key); tables[i].kept[fd] == "" {
				file.close()
				file.info, _ = os.Open(procfs.Path(key.pid, "fdinfo/"+strconv.Itoa(fd))) // it only saves time
			}
		}
	}
	return tables, err
}

// read changes nothing in the tracker, which may be nil.
func (t *table) read(pid int, tracker *Tracker) error {
	dir, err := procfs.OpenDir(pid, "fdinfo")
	if err != nil {
		return err
	}
	defer dir.Close()
	if t.fds, err = dir.Numbers(); err != nil {
		return err
	}
	t.kept = tracker.readLongInfos(pid)
	rest, err := dir.ReadEach(slices.DeleteFunc(slices.Clone(t.fds), func(fd int) bool { return t.kept[fd] != "" }), "")
	if err != nil {
		return err
	}
	t.infos = make([]procfs.Fields, len(t.fds))
	for i, fd := range t.fds {
		if t.infos[i] = t.kept[fd]; t.infos[i] == "" {
			t.infos[i], rest = rest[0], rest[1:]
		}
	}
	return nil
}

func (t *Tracker) readLongInfos(pid int) map[int]procfs.Fields {
	if t == nil {
		return nil
	}
	found := map[int]procfs.Fields{}
	for key, file := range t.files {
		if key, is := key.(infoKey); is && key.pid == pid && file.info != nil {
			if info, err := procfs.ReadFieldsAgain(file.info); err == nil { // or else the descriptor has gone
				found[key.fd] = info
			}
		}
	}
	return found
}
