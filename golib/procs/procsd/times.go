package procsd

import (
	"regexp"
	"strconv"
	"time"

	"deltabox/golib/procs/clock"
	"deltabox/golib/procs/task"
	"deltabox/golib/procs/tree"
	"deltabox/golib/sys/procfs"
)

// times is what the kernel counts from a task's birth or the machine's, and so counts anew in a restore.
// It is as the sandbox saw it, and includes what earlier generations had. It never changes.
type times struct {
	clocks   clock.Reading `stored:"clocks"`
	bootedAt int64         `stored:"bootedAt"`
	// Both are by the sandbox's numbers, and include init and zombies.
	threads   map[int]threadTimes  `stored:"threads"`
	processes map[int]processTimes `stored:"processes"`
}

type threadTimes struct {
	process int      `stored:"process"`
	started int      `stored:"started"` // in ticks of the boot clock
	used    task.CPU `stored:"used"`
}

type processTimes struct {
	used     task.CPU `stored:"used"`
	children task.CPU `stored:"children"`
}

// recordTimes must come after the timers have been read, or one could fire before its time in a restore.
func (c *capture) recordTimes() error {
	g := c.generation
	p := &times{clocks: g.clocks.Now(), bootedAt: g.clocks.BootedAt(), threads: map[int]threadTimes{}, processes: map[int]processTimes{}}
	if g.times != nil {
		p.bootedAt = g.times.bootedAt
	}
	c.saved.times = p
	c.saved.setBack.Store(g.setBack)
	if err := g.recordFromStat(p, c.paused.Init.ID, tree.InitPID); err != nil {
		return err
	}
	for _, stopped := range c.paused.Processes {
		if stopped.Zombie {
			if err := g.recordFromStat(p, stopped.Host, stopped.PID); err != nil {
				return err
			}
		}
	}
	for _, s := range c.sources {
		usage := s.record.state.Usage()
		stats, err := procfs.ThreadStats(s.Host, s.IDs())
		if err != nil {
			return err
		}
		for i, stat := range stats {
			id := s.Statuses[i].Inner("NSpid")
			g.add(p, id, threadTimes{s.PID, g.startOf(stat), usage.Threads[i]}, processTimes{usage.Process, usage.Children})
		}
	}
	return nil
}

// recordFromStat is for a process that cannot be asked, or need not be.
func (g *generation) recordFromStat(p *times, host, pid int) error {
	stat, err := procfs.ReadStat(host)
	if err != nil {
		return err
	}
	cpuAt := func(field int) task.CPU {
		return task.CPU{User: time.Duration(stat.Number(field)) * clock.Tick, System: time.Duration(stat.Number(field+1)) * clock.Tick}
	}
	used := cpuAt(procfs.StatUserTime)
	g.add(p, pid, threadTimes{pid, g.startOf(stat), used}, processTimes{used, cpuAt(procfs.StatChildrenUserTime)})
	return nil
}

// startOf converts a start time from the helper's clock to the sandbox's.
func (g *generation) startOf(stat procfs.Stat) int {
	return stat.Number(procfs.StatStartTime) + int(g.clocks.Boot/clock.Tick)
}

// add records a thread, and with a leader its process, from what the kernel has counted in this generation.
func (g *generation) add(p *times, id int, thread threadTimes, process processTimes) {
	if before, rebuilt := g.earlierTimesOf(id, thread.started); rebuilt {
		whole := g.times.processes[before.process]
		thread.started, thread.used = before.started, thread.used.Plus(before.used)
		process = processTimes{process.used.Plus(whole.used), process.children.Plus(whole.children)}
	}
	if p.threads[id] = thread; id == thread.process {
		p.processes[id] = process
	}
}

// earlierTimesOf finds a task by its number and by the start time that the kernel shows inside. One that started
// after the restore was built has only taken the number over.
func (g *generation) earlierTimesOf(id, started int) (threadTimes, bool) {
	if g.times == nil {
		return threadTimes{}, false
	}
	before, known := g.times.threads[id]
	// Init may be older than the boot clock, and then its start time has wrapped around.
	return before, known && (started <= g.builtBy || id == tree.InitPID)
}

// correctStat turns a stat file that the helper has read into what the sandbox should see. ofThread says that it is from
// under /proc/PID/task, which the text does not tell. It gives false for a task that was not rebuilt.
// Like the two below, it needs no lock.
func (g *generation) correctStat(stat procfs.Stat, ofThread bool) bool {
	if len(stat) <= procfs.StatStartTime {
		return false
	}
	before, rebuilt := g.earlierTimesOf(stat.Number(procfs.StatID), g.startOf(stat))
	if !rebuilt {
		return false
	}
	earlier := g.times.processes[before.process]
	if ofThread {
		earlier.used = before.used
	}
	for i, more := range [...]time.Duration{earlier.used.User, earlier.used.System, earlier.children.User, earlier.children.System} {
		field := procfs.StatUserTime + i
		stat[field] = strconv.Itoa(stat.Number(field) + int(more/clock.Tick))
	}
	stat[procfs.StatStartTime] = strconv.Itoa(before.started)
	return true
}

var bootedAtLine = regexp.MustCompile(`(?m)^btime \d+$`)

// machineStatAsRemembered corrects btime in the text of /proc/stat. The kernel's is later by as much as the boot
// clock was held back, and programs add it to a start time to know a process by.
func (g *generation) machineStatAsRemembered(text string) string {
	return bootedAtLine.ReplaceAllLiteralString(text, "btime "+strconv.FormatInt(g.times.bootedAt, 10))
}

// earlierCPU gives what a CPU clock, or the children that its process had reaped, counted before this generation.
func (g *generation) earlierCPU(cpuClock int32, ofChildren bool) time.Duration {
	const userOnly, kinds, perThread = 1, 3, 4
	if g.times == nil {
		return 0
	}
	id := int(^(cpuClock >> 3))
	used := g.times.processes[id].used
	if ofChildren {
		used = g.times.processes[id].children
	} else if cpuClock&perThread != 0 {
		used = g.times.threads[id].used
	}
	if cpuClock&kinds == userOnly {
		return used.User
	}
	return used.User + used.System
}
