package limits

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/parked"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

const (
	// firstPID is the kernel's RESERVED_PIDS: once a namespace has passed it, no lower number is given again.
	firstPID = 300
	lastPID  = 4 << 20 // PID_MAX_LIMIT
	pidMax   = "sys/kernel/pid_max"
)

// pidRange caps tasks without a cgroup. From Linux 6.14 each PID namespace has its own pid_max, and a fork
// fails when every number from firstPID up to that is taken. A nil pidRange does nothing.
type pidRange struct {
	file  int // the generation's pid_max
	limit int
	// outside has the tasks that a checkpoint brought with other numbers. Each narrows the range by one.
	outside []thread
}

type thread struct{ host, inner int }

// noPIDRange says why the kernel cannot have one.
type noPIDRange string

func (reason noPIDRange) Error() string { return string(reason) }

func openPIDRange(init *ptrace.Task, limit int64, all processes) (*pidRange, error) {
	r := &pidRange{limit: int(min(limit, lastPID-firstPID))}
	var err error
	if r.file, err = openPIDMax(init); err != nil {
		return nil, err
	}
	if err = r.set(firstPID + r.limit); errors.Is(err, unix.EINVAL) {
		err = noPIDRange("its kernel keeps 8 PIDs a processor in each namespace, which leaves more than that")
	}
	if err != nil {
		r.close()
		return nil, err
	}
	var threads []thread
	for _, p := range all {
		hosts, _ := procfs.Numbers(p.host, "task")
		for _, host := range hosts {
			status, _ := procfs.ReadFields(host, "status")
			threads = append(threads, thread{host, status.Inner("NSpid")})
		}
	}
	// Narrowing it may leave more tasks outside.
	for settled := -1; settled != len(r.outside); {
		settled = len(r.outside)
		r.outside = slices.DeleteFunc(slices.Clone(threads), func(t thread) bool { return firstPID <= t.inner && t.inner < r.end() })
	}
	r.fit()
	return r, nil
}

// openPIDMax also moves the namespace past firstPID. A path of /proc/sys leads to the file of whoever follows it.
func openPIDMax(init *ptrace.Task) (int, error) {
	proc, err := unix.Open("/proc", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("open /proc: %w", err)
	}
	defer unix.Close(proc)
	given, err := init.Give([]int{proc})
	if err != nil {
		return -1, err
	}
	const size = 16
	var b ptrace.Batch
	last := b.Reserve(size)
	opened := b.Try(unix.SYS_OPENAT, given[0], b.String(pidMax), unix.O_PATH)
	b.Try(unix.SYS_CLOSE, given[0])
	b.Call("read the last PID", unix.SYS_PREAD64, parked.LastPIDFD, last, size-1, 0)
	if err := errors.Join(init.Run(&b), b.Failure(opened)); err != nil {
		return -1, fmt.Errorf("open the sandbox's pid_max: %w", err)
	}
	theirs, err := init.Take(b.Result(opened))
	var after ptrace.Batch
	after.Try(unix.SYS_CLOSE, b.Result(opened))
	var number int
	if _, _ = fmt.Sscan(procfs.CString(b.Bytes(last, size)), &number); number < firstPID {
		text := strconv.Itoa(firstPID)
		after.Call("set the last PID", unix.SYS_PWRITE64, parked.LastPIDFD, after.String(text), len(text), 0)
	}
	if err == nil {
		defer unix.Close(theirs)
	}
	if err = errors.Join(err, init.Run(&after)); err != nil {
		return -1, err
	}
	// On an older kernel it is the whole machine's, and must not be written.
	var inner, outer unix.Stat_t
	if errors.Join(unix.Fstat(theirs, &inner), unix.Fstatat(proc, pidMax, &outer, 0)) != nil || inner.Ino == outer.Ino {
		return -1, noPIDRange("its kernel is older than Linux 6.14")
	}
	file, err := procfs.Open(unix.Getpid(), "fd/"+strconv.Itoa(theirs), unix.O_WRONLY)
	if errors.Is(err, unix.EACCES) {
		err = noPIDRange("a sandbox's pid_max cannot be written")
	}
	return file, err
}

func (r *pidRange) end() int { return max(firstPID+r.limit-len(r.outside), firstPID+1) }

func (r *pidRange) set(end int) error {
	_, err := unix.Pwrite(r.file, []byte(strconv.Itoa(end)), 0)
	return err
}

// fit fails only below the kernel's floor. The range then stays as it was, and no wider than the limit.
func (r *pidRange) fit() { _ = r.set(r.end()) }

// widen gives back the places of the outside tasks that have ended.
func (r *pidRange) widen() {
	if r == nil {
		return
	}
	before := len(r.outside)
	r.outside = slices.DeleteFunc(r.outside, func(t thread) bool { return unix.Access(procfs.Path(t.host, ""), unix.F_OK) != nil })
	// One that the wider range takes in uses up a number there instead.
	for settled := before; settled != len(r.outside); {
		settled = len(r.outside)
		r.outside = slices.DeleteFunc(r.outside, func(t thread) bool { return firstPID <= t.inner && t.inner < r.end() })
	}
	if len(r.outside) != before {
		r.fit()
	}
}

func (r *pidRange) close() {
	if r != nil {
		unix.Close(r.file)
	}
}
