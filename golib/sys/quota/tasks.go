package quota

import (
	"bytes"
	"math"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// Tasks shares out processes and threads. Go aborts a program that is refused a thread, so the workloads must be refused first.
//
// From Linux 5.14 a fork is refused if the tasks of its user namespace exceed the forker's own RLIMIT_NPROC, or if
// all of the user's exceed the limit that the namespace was made under. Each figure here is for one of those tests.
type Tasks struct {
	// Workloads bounds the helper's namespace when a workload forks, and Restores when the helper forks on its behalf.
	// Latecomers is for a command that starts when others have used up Workloads.
	Workloads, Latecomers, Restores int64
	// User bounds all the user's tasks when anything in that namespace forks.
	User int64
	// Free is how many more there could be when these were worked out.
	Free int64
}

// ShareTasks goes by the tightest of the limits that this program is under. It must run outside the helper's namespaces.
func ShareTasks() Tasks {
	limit, onMachine := Soft(unix.RLIMIT_NPROC), OnMachine()
	used := onMachine
	if used > step(limit) { // otherwise the user's own count makes no difference
		used = ofUser()
	}
	tasks := share(limit, used)
	narrow := func(limit, used int64) {
		other := share(limit, used)
		tasks.Workloads, tasks.Restores = min(tasks.Workloads, other.Workloads), min(tasks.Restores, other.Restores)
		tasks.Latecomers, tasks.Free = min(tasks.Latecomers, other.Latecomers), min(tasks.Free, other.Free)
	}
	narrow(min(Read("/proc/sys/kernel/pid_max"), Read("/proc/sys/kernel/threads-max")), onMachine)
	for _, dir := range cgroups("pids") {
		if limit := Read(dir + "/pids.max"); limit < math.MaxInt64 {
			narrow(limit, Read(dir+"/pids.current"))
		}
	}
	return tasks
}

// step is the part of a limit that is kept for each of restores, the helper's threads and the user's programs.
func step(limit int64) int64 { return max(limit/16, min(limit/8, 64), 1) }

// share rounds what is in use up to whole steps, so that `ulimit -u` in a sandbox seldom differs between runs.
// It counts no more than half, or one busy moment would cripple a store for good.
func share(limit, used int64) Tasks {
	kept := step(limit)
	rest := max(limit-3*kept, 0)
	rest -= min((min(used, rest)/kept+1)*kept, rest/2)
	return Tasks{Workloads: rest, Latecomers: rest + kept/2, Restores: rest + kept, User: limit - kept, Free: limit - kept - used}
}

// forCommand runs in the helper, whose /proc shows the tasks of its own namespace.
func (t Tasks) forCommand() int64 {
	if crowded := t.Workloads - (t.Latecomers - t.Workloads); OnMachine() > crowded && ofUser() > crowded {
		return t.Latecomers
	}
	return t.Workloads
}

// OnMachine counts every user's tasks.
func OnMachine() int64 {
	counter := OpenCounter()
	defer counter.Close()
	return counter.OnMachine()
}

// Counter is for counting often: opening its file takes longer than reading it.
type Counter struct{ loadavg *os.File }

// OpenCounter gives one that counts nothing if the file cannot be opened.
func OpenCounter() Counter {
	loadavg, _ := os.Open("/proc/loadavg")
	return Counter{loadavg}
}

// Close frees it.
func (c Counter) Close() { _ = c.loadavg.Close() }

// OnMachine counts every user's tasks, in a few microseconds.
func (c Counter) OnMachine() int64 {
	var text [128]byte
	if raw, err := c.loadavg.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _, _ = unix.Pread(int(fd), text[:], 0) }) // ReadAt would read again, to find the end
	}
	_, after, _ := bytes.Cut(text[:], []byte("/"))
	number, _, _ := bytes.Cut(after, []byte(" "))
	count, _ := strconv.ParseInt(string(number), 10, 64)
	return count
}

func ofUser() (count int64) {
	processes, _ := filepath.Glob("/proc/[1-9]*")
	for _, process := range processes {
		var threads unix.Stat_t
		if unix.Stat(process+"/task", &threads) == nil && int(threads.Uid) == os.Getuid() {
			count += int64(threads.Nlink) - 2
		}
	}
	return count
}
