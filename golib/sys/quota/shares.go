package quota

import (
	"fmt"
	"math"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Shares is what a helper's namespace may have of the quotas that the kernel keeps for each user.
type Shares struct {
	Tasks Tasks
	// Inotify is by the name of the limit in /proc/sys/user.
	Inotify map[string]int64
}

// The limits on inotify.
const (
	InotifyInstances = "max_inotify_instances"
	InotifyWatches   = "max_inotify_watches"
)

// Share must run outside the helper's namespaces.
func Share() Shares {
	inotify := func(own, machines string) int64 {
		return most(min(Read("/proc/sys/user/"+own), Read("/proc/sys/fs/inotify/"+machines), math.MaxInt32))
	}
	return Shares{ShareTasks(), map[string]int64{
		InotifyInstances: inotify(InotifyInstances, "max_user_instances"),
		InotifyWatches:   inotify(InotifyWatches, "max_user_watches"),
	}}
}

// most leaves an eighth of a limit to others.
func most(limit int64) int64 { return limit - limit/8 }

// ForCommand gives the limits that a workload's command starts with, soft and hard alike, by resource.
func (s Shares) ForCommand() map[int]uint64 { return s.limits(s.Tasks.forCommand()) }

// Fit lowers the limits of a process that is being restored. Another program may have had more to give it.
func (s Shares) Fit(limits *[16]unix.Rlimit) {
	tasks := s.Tasks.Latecomers
	if limits[unix.RLIMIT_NPROC].Max > uint64(tasks) {
		tasks = s.Tasks.Workloads
	}
	for resource, share := range s.limits(tasks) {
		limits[resource] = unix.Rlimit{Cur: min(limits[resource].Cur, share), Max: min(limits[resource].Max, share)}
	}
}

func (s Shares) limits(tasks int64) map[int]uint64 {
	limits := map[int]uint64{unix.RLIMIT_NPROC: uint64(tasks)}
	for _, resource := range []int{unix.RLIMIT_SIGPENDING, unix.RLIMIT_MSGQUEUE} {
		if limit := Soft(resource); limit < math.MaxInt64 {
			limits[resource] = uint64(most(limit))
		}
	}
	return limits
}

// MakeNamespace runs the call that makes the helper's user namespace, which keeps the limit that it was made under.
func (s Shares) MakeNamespace(start func() error) error {
	if Soft(unix.RLIMIT_NPROC) == math.MaxInt64 {
		return start()
	}
	before, err := LowerTasks(0, s.Tasks.User)
	if err != nil {
		return err
	}
	defer unix.Setrlimit(unix.RLIMIT_NPROC, &before) //nolint:errcheck // the hard limit has not changed
	return start()
}

// LowerTasks lowers the soft RLIMIT_NPROC of a process.
func LowerTasks(pid int, tasks int64) (before unix.Rlimit, err error) {
	if err = unix.Prlimit(pid, unix.RLIMIT_NPROC, nil, &before); err == nil {
		err = unix.Prlimit(pid, unix.RLIMIT_NPROC, &unix.Rlimit{Cur: min(uint64(tasks), before.Cur), Max: before.Max}, nil)
	}
	return before, os.NewSyscallError("prlimit", err)
}

// LimitInotify runs inside the helper's user namespace, whose own limits these are.
func (s Shares) LimitInotify() error {
	for name, limit := range s.Inotify {
		if err := os.WriteFile("/proc/sys/user/"+name, strconv.AppendInt(nil, limit, 10), 0); err != nil {
			return fmt.Errorf("limit the sandboxes' use of inotify: %w", err)
		}
	}
	return nil
}
