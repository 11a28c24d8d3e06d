package limits

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/api"
	"deltabox/golib/fault"
	"deltabox/golib/sys/procfs"
)

const (
	// diskSlack is how much a sandbox that is over its limit may write while it clears up.
	diskSlack = 1 << 20
	// maxOverruns is how often it may grow by more. Then all its processes end, and none starts until it is within the limit.
	maxOverruns = 3
)

// Files is a generation's view.
type Files interface {
	// Written is exact only above enough.
	Written(enough int64) (int64, error)
	FreeSpace() int64
}

// disk is the last measurement.
type disk struct {
	at   time.Time
	cost time.Duration
	used int64
	// free is the disk's free space at the last look, and lost adds up its falls since the measurement.
	free, lost int64
	changed    bool
	// allowed is the use that has been answered already, while that is above the limit.
	allowed  int64
	overruns int
	written  map[int]int64 // by each process so far
}

// room is what can be written before there is something to answer.
func (e *Enforcer) room() int64 { return max(e.Limits.Disk, e.disk.allowed) - e.disk.used }

// isDiskDue asks the file system, which is cheap. What others free there can hide growth, so time counts too.
func (e *Enforcer) isDiskDue() bool {
	d, free := &e.disk, e.Files.FreeSpace()
	d.lost, d.changed, d.free = d.lost+max(d.free-free, 0), d.changed || free != d.free, free
	return d.lost > e.room() || time.Since(d.at) > max(time.Second, 50*d.cost) && d.changed
}

func (e *Enforcer) watchDisk() time.Duration {
	e.Sandbox.Lock()
	defer e.Sandbox.Unlock()
	if e.isStopped() || !e.isDiskDue() {
		return min(intervalFor(e.room()-e.disk.lost), longestInterval)
	}
	e.measureDisk(true)
	return max(min(intervalFor(e.room()), longestInterval), 2*e.disk.cost)
}

// measureDisk needs the Sandbox lock. With kills, growth beyond the limit ends the command that wrote most.
func (e *Enforcer) measureDisk(kills bool) {
	d := &e.disk
	all, before := e.walk()
	if d.used <= e.Limits.Disk {
		d.allowed, d.overruns = 0, 0
		return
	}
	if d.used > d.allowed {
		e.Exceeded.note(api.LimitDisk)
		if d.overruns++; d.overruns >= maxOverruns {
			e.kill(all...)
			e.walk()
		} else if kills {
			e.kill(all.busiestSession(before, d.written)...)
			e.walk()
		}
		d.allowed = d.used + diskSlack
	}
	if d.allowed = min(d.allowed, d.used+diskSlack); d.used <= e.Limits.Disk { // the kill has freed deleted files
		d.allowed = 0
	}
}

// walk measures, and gives the processes with what each had written by the measurement before.
func (e *Enforcer) walk() (all processes, before map[int]int64) {
	d := &e.disk
	d.at, d.free, d.lost, d.changed = time.Now(), e.Files.FreeSpace(), 0, false
	all, before, d.written = listProcesses(e.init), d.written, map[int]int64{}
	for _, p := range all {
		counts, _ := procfs.ReadFields(p.host, "io")
		d.written[p.host] = int64(counts.Number("write_bytes", 10))
	}
	hidden := all.deletedBytes()
	if named, err := e.Files.Written(e.Limits.Disk - hidden); err == nil {
		d.used = named + hidden
	} else {
		e.Warn("measuring the sandbox's use of disk", err)
	}
	d.cost = time.Since(d.at)
	return all, before
}

// deletedBytes is the size of the files with no name that they have open for writing, such as a TemporaryFile.
func (all processes) deletedBytes() (bytes int64) {
	sizes := map[[2]uint64]int64{}
	for _, p := range all {
		addDeleted(p.host, sizes)
	}
	for _, size := range sizes {
		bytes += size
	}
	return bytes
}

func addDeleted(host int, sizes map[[2]uint64]int64) {
	fds, _ := procfs.Numbers(host, "fd")
	for _, fd := range fds {
		name := "fd/" + strconv.Itoa(fd)
		target, _ := procfs.Link(host, name)
		if !strings.HasSuffix(target, " (deleted)") || strings.HasPrefix(target, "/memfd:") {
			continue
		}
		var link, file unix.Stat_t
		if unix.Lstat(procfs.Path(host, name), &link) == nil && link.Mode&unix.S_IWUSR != 0 &&
			unix.Stat(procfs.Path(host, name), &file) == nil && file.Nlink == 0 {
			sizes[[2]uint64{file.Dev, file.Ino}] = file.Blocks * 512
		}
	}
}

// busiestSession gives the processes of the command that has written most between two measurements.
func (all processes) busiestSession(before, now map[int]int64) processes {
	bySession, busiest := map[int]int64{-1: 0}, -1
	for _, p := range all {
		if bySession[p.session] += now[p.host] - before[p.host]; bySession[p.session] > bySession[busiest] {
			busiest = p.session
		}
	}
	return slices.DeleteFunc(all, func(p process) bool { return p.session != busiest })
}

func (e *Enforcer) checkDiskRoom() error {
	if e.disk.overruns >= maxOverruns {
		e.measureDisk(false)
	}
	if e.disk.overruns < maxOverruns {
		return nil
	}
	return fault.New(fault.LimitExceeded, "the sandbox went on writing beyond disk=%d MiB, and has %d MiB: "+
		"roll back, or make room with files.remove", e.Limits.Disk>>20, e.disk.used>>20)
}
