package spare

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Budget bounds the spares of one store.
type Budget struct {
	Bytes int64 // zero turns spares off
	Tasks int
	Count int
}

// DefaultBudget takes a small share of the memory, the PIDs and the descriptors that this program may use.
func DefaultBudget() Budget {
	budget := Budget{Bytes: 1 << 30, Tasks: 4096, Count: 64}
	var system unix.Sysinfo_t
	if unix.Sysinfo(&system) == nil {
		budget.Bytes = min(budget.Bytes, int64(system.Totalram)*int64(system.Unit)/8)
	}
	if text, err := os.ReadFile("/proc/sys/kernel/pid_max"); err == nil {
		if pids, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
			budget.Tasks = min(budget.Tasks, pids/8)
		}
	}
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NPROC, &limit) == nil {
		budget.Tasks = int(min(uint64(budget.Tasks), limit.Cur/8))
	}
	// A spare holds the host's ends of its channels: five, and more with jobs.
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil {
		budget.Count = int(min(uint64(budget.Count), limit.Cur/32))
	}
	return budget
}
