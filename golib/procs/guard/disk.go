package guard

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/sys/procfs"
)

const (
	// cheapWalk is a measurement that every command can afford.
	cheapWalk = 5 * time.Millisecond
	// diskSlack is how much a sandbox that is over its limit may write while it clears up.
	diskSlack = 1 << 20
	// maxStrikes is how often it may grow by more. Then all its processes end, and none starts until it is within the limit.
	maxStrikes = 3
)

// Files is a generation's view.
type Files interface {
	// Written is exact only above enough.
	Written(enough int64) (int64, error)
	FreeSpace() int64
}

// disk is the last measurement.
type disk struct {
	at         time.Time
	cost       time.Duration
	used, free int64
	// allowed is the use that has been answered already, while that is above the limit.
	allowed int64
	strikes int
	written map[int]int64 // by each process so far
}

// room is what can be written before there is something to answer.
func (g *Guard) room() int64 { return max(g.Limits.Disk, g.disk.allowed) - g.disk.used }

// isDiskDue asks the file system, which is cheap. What others free there can hide growth, so time counts too.
func (g *Guard) isDiskDue() bool {
	lost := g.disk.free - g.Files.FreeSpace()
	return lost > g.room() || lost != 0 && time.Since(g.disk.at) > max(time.Second, 50*g.disk.cost)
}

func (g *Guard) watchDisk() time.Duration {
	g.Turn.Lock()
	defer g.Turn.Unlock()
	if g.isStopped() || !g.isDiskDue() {
		return min(restFor(g.room()-(g.disk.free-g.Files.FreeSpace())), longestRest)
	}
	g.measureDisk(true)
	return max(min(restFor(g.room()), longestRest), 2*g.disk.cost)
}

// measureDisk needs the turn. With kills, growth beyond the limit ends the command that wrote most.
func (g *Guard) measureDisk(kills bool) {
	d := &g.disk
	all, before := g.walk()
	if d.used <= g.Limits.Disk {
		d.allowed, d.strikes = 0, 0
		return
	}
	if d.used > d.allowed {
		g.Record.note(driver.DiskLimit)
		if d.strikes++; d.strikes >= maxStrikes {
			g.kill(all...)
			g.walk()
		} else if kills {
			g.kill(all.busiestSession(before, d.written)...)
			g.walk()
		}
		d.allowed = d.used + diskSlack
	}
	d.allowed = min(d.allowed, d.used+diskSlack)
}

// walk measures, and gives the processes with what each had written by the measurement before.
func (g *Guard) walk() (all processes, before map[int]int64) {
	d := &g.disk
	d.at, d.free = time.Now(), g.Files.FreeSpace()
	all, before, d.written = census(g.init), d.written, map[int]int64{}
	deleted := map[[2]uint64]int64{}
	for _, p := range all {
		counts, _ := procfs.ReadFields(p.host, "io")
		d.written[p.host] = int64(counts.Number("write_bytes", 10))
		addDeleted(p.host, deleted)
	}
	var hidden int64
	for _, size := range deleted {
		hidden += size
	}
	// It fails only for a view that has been closed.
	if named, err := g.Files.Written(g.Limits.Disk - hidden); err == nil {
		d.used = named + hidden
	}
	d.cost = time.Since(d.at)
	return all, before
}

// addDeleted finds the files with no name that a process has open for writing, such as a TemporaryFile.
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

func (g *Guard) checkDiskRoom() error {
	if g.disk.strikes >= maxStrikes {
		g.measureDisk(false)
	}
	if g.disk.strikes < maxStrikes {
		return nil
	}
	return fault.New(fault.LimitExceeded, "the sandbox went on writing beyond disk=%d MiB, and has %d MiB: "+
		"roll back, or make room with files.remove", g.Limits.Disk>>20, g.disk.used>>20)
}
