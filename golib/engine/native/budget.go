package native

import (
	"math"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/engine/spare"
)

const (
	maxSpareBytes = 1 << 30
	maxSpareTasks = 4096
	maxSpares     = 64
)

// defaultBudgets takes a share of the memory, the PIDs and the descriptors that this program may use.
func defaultBudgets() (checkpoints driver.Cost, spares spare.Budget) {
	var system unix.Sysinfo_t
	_ = unix.Sysinfo(&system)
	memory := min(int64(system.Totalram)*int64(system.Unit), cgroupLimit("memory", "memory.max", "memory.limit_in_bytes"))
	tasks := min(readLimit("/proc/sys/kernel/pid_max"), softLimit(unix.RLIMIT_NPROC), cgroupLimit("pids", "pids.max"))
	descriptors := softLimit(unix.RLIMIT_NOFILE)
	// A template takes a descriptor of the helper's. A spare holds the host's ends of its channels: five, and more with jobs.
	checkpoints = driver.Cost{Bytes: memory / 4, Tasks: int(min(tasks, descriptors) / 4)}
	spares = spare.Budget{Bytes: spareShare(checkpoints.Bytes), Tasks: int(min(tasks/8, maxSpareTasks)), Count: int(min(descriptors/32, maxSpares))}
	return checkpoints, spares
}

// spareShare is the part of a memory budget that spares may take.
func spareShare(memory int64) int64 { return min(memory/4, maxSpareBytes) }

func softLimit(resource int) int64 {
	limit := unix.Rlimit{Cur: math.MaxInt64}
	_ = unix.Getrlimit(resource, &limit)
	return int64(min(limit.Cur, math.MaxInt64))
}

func readLimit(file string) int64 {
	text, _ := os.ReadFile(file)
	if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
		return limit
	}
	return math.MaxInt64
}

// cgroupLimit is the tightest in this program's cgroup and those above it, under either version.
func cgroupLimit(controller string, files ...string) int64 {
	limit := int64(math.MaxInt64)
	table, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(table)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) < 3 || fields[1] != "" && fields[1] != controller {
			continue
		}
		for group := path.Join("/", fields[2]); ; group = path.Dir(group) {
			for _, file := range files {
				limit = min(limit, readLimit(path.Join("/sys/fs/cgroup", fields[1], group, file)))
			}
			if group == "/" {
				break
			}
		}
	}
	return limit
}
