// Package quota reads what the kernel allows this program's user, and shares it out between the workloads,
// the helper and the user's own programs.
package quota

import (
	"math"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Soft is this program's soft limit on a resource.
func Soft(resource int) int64 {
	limit := unix.Rlimit{Cur: math.MaxInt64}
	_ = unix.Getrlimit(resource, &limit)
	return int64(min(limit.Cur, math.MaxInt64))
}

// Read gives the limit in a file. One that is missing, or says "max", is none.
func Read(file string) int64 {
	text, _ := os.ReadFile(file)
	if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
		return limit
	}
	return math.MaxInt64
}

// Memory is the machine's, or what this program's cgroups allow if that is less.
func Memory() int64 {
	var system unix.Sysinfo_t
	_ = unix.Sysinfo(&system)
	limit := int64(system.Totalram) * int64(system.Unit)
	for _, dir := range cgroups("memory") {
		limit = min(limit, Read(dir+"/memory.max"), Read(dir+"/memory.limit_in_bytes"))
	}
	return limit
}

// cgroups gives the directories of this program's cgroup and of those above it, under either version.
func cgroups(controller string) (dirs []string) {
	table, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(table)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) < 3 || fields[1] != "" && fields[1] != controller {
			continue
		}
		for group := path.Join("/", fields[2]); ; group = path.Dir(group) {
			if dirs = append(dirs, path.Join("/sys/fs/cgroup", fields[1], group)); group == "/" {
				break
			}
		}
	}
	return dirs
}
