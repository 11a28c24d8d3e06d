package limits

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/api"
	"deltabox/golib/sys/procfs"
)

// killTimeout is how long a kill waits for its victim to give back what it held.
const killTimeout = 500 * time.Millisecond

// process is a running one, as far as it could be read.
type process struct {
	host, session    int
	threads          int64
	resident, tables int64 // bytes
	zombie           bool
}

type processes []process

func listProcesses(init int) (all processes) {
	seen := map[int]bool{}
	procfs.Descendants(init, func(host int, status, _ procfs.Fields) {
		if seen[host] {
			return
		}
		seen[host] = true
		all = append(all, process{
			host: host, session: status.Inner("NSsid"), threads: int64(status.Number("Threads", 10)),
			resident: bytesOf(status, "RssAnon", "RssShmem", "VmSwap"), tables: bytesOf(status, "VmPTE"),
			zombie: strings.HasPrefix(status.Text("State"), "Z"),
		})
	})
	return all
}

func bytesOf(fields procfs.Fields, names ...string) (bytes int64) {
	for _, name := range names {
		bytes += int64(fields.Number(name, 10)) << 10
	}
	return bytes
}

func (all processes) tasks() (count int64) {
	for _, p := range all {
		count += p.threads
	}
	return count
}

func (all processes) largest() process {
	return slices.MaxFunc(all, func(a, b process) int { return cmp.Compare(a.resident+a.tables, b.resident+b.tables) })
}

// memory may count a shared page for each process that has it, as long as the sum is no more than enough.
// Beyond that it takes their shares, which costs a walk of the page tables.
func (all processes) memory(enough int64) (bytes int64) {
	for _, p := range all {
		bytes += p.resident + p.tables
	}
	if bytes <= enough || enough == 0 {
		return bytes
	}
	// Templates and forks take shares too, which must not let one process grow beyond the limit.
	if top := all.largest(); top.resident+top.tables > enough {
		return top.resident + top.tables
	}
	return all.shares()
}

// shares divides each page among all the processes that have it, inside the sandbox or not.
func (all processes) shares() (bytes int64) {
	spaces := procfs.Distinct[bool]{Resource: procfs.Memory}
	for _, p := range all {
		// The child of a vfork has its parent's memory until it calls exec.
		if _, seen, _ := spaces.Add(procfs.Ref{Task: p.host}, true); !seen {
			shares, _ := procfs.ReadFields(p.host, "smaps_rollup")
			bytes += bytesOf(shares, "Pss_Anon", "Pss_Shmem", "SwapPss") + p.tables
		}
	}
	return bytes
}

// watchProcesses kills the largest process while they use too much memory, as the kernel would.
func (e *Enforcer) watchProcesses() time.Duration {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.isStopped() {
		return longestInterval
	}
	begun, interval := time.Now(), longestInterval
	all := listProcesses(e.init)
	e.watchTasks(all)
	if e.Limits.PIDs > 0 && e.group == nil {
		interval = taskInterval
	}
	if limit := e.Limits.Memory; limit > 0 {
		used := all.memory(limit)
		if used > limit {
			e.Exceeded.note(api.LimitMemory)
			e.kill(all.largest())
			return 0
		}
		interval = min(interval, intervalFor(limit-used))
	}
	return max(interval, min(10*time.Since(begun), longestInterval))
}

// taskInterval is the time between two counts of the tasks, where the kernel does not count refusals.
const taskInterval = 50 * time.Millisecond

func (e *Enforcer) watchTasks(all processes) {
	oomKills, refusedForks := e.group.Events()
	if oomKills > e.oomKills {
		e.Exceeded.note(api.LimitMemory)
	}
	// Some of those that filled a pidRange may have ended by the time that it is looked at.
	if limit := e.Limits.PIDs; refusedForks > e.refusedForks || e.pidRange != nil && all.tasks() >= limit-limit/8 {
		e.Exceeded.note(api.LimitPIDs)
	}
	e.oomKills, e.refusedForks = oomKills, refusedForks
	e.pidRange.widen()
}

// kill ends processes, and waits a moment for them to go.
func (e *Enforcer) kill(victims ...process) {
	var dying []unix.PollFd
	for _, p := range victims {
		pidfd, err := unix.PidfdOpen(p.host, 0)
		if err != nil {
			continue
		}
		defer unix.Close(pidfd)
		// The number may have gone to another sandbox's process since it was listed.
		if procfs.SameNamespace(p.host, e.init, "pid") && unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0) == nil {
			dying = append(dying, unix.PollFd{Fd: int32(pidfd), Events: unix.POLLIN})
		}
	}
	deadline := time.Now().Add(killTimeout)
	for i := range dying {
		_, _ = unix.Poll(dying[i:i+1], max(int(time.Until(deadline).Milliseconds()), 0))
	}
}
