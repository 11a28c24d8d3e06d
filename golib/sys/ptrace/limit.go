package ptrace

import (
	"errors"
	"os"
	"os/signal"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
)

// ErrTimeout means that a task did not stop within the tracer's time limit.
var ErrTimeout = errors.New("it does not stop")

const (
	nudgeSignal   = unix.SIGUSR1
	nudgeInterval = 20 * time.Millisecond
)

// timeLimit gets a tracer out of waits that the workload can make endless.
type timeLimit struct {
	deadline time.Time

	mu     sync.Mutex // guards the rest
	timer  *time.Timer
	tasks  []int
	reaped []int
	ended  bool
}

// Limit makes waits fail with ErrTimeout once the time is up, until the returned function is called.
func (tr *Tracer) Limit(duration time.Duration) (end func()) {
	allowNudges()
	limit := &timeLimit{deadline: time.Now().Add(duration)}
	limit.mu.Lock()
	defer limit.mu.Unlock()
	limit.timer = time.AfterFunc(nudgeInterval, func() { limit.nudge(tr.tid) })
	tr.limit = limit
	return func() {
		limit.mu.Lock()
		limit.ended = true
		limit.timer.Stop()
		limit.mu.Unlock()
		_ = limit.check(tr)
		tr.limit = nil
	}
}

func (l *timeLimit) watch(id int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tasks = append(l.tasks, id)
}

// nudge runs on another thread. PTRACE_SEIZE waits for an exec in progress, which waits for the
// tracer to reap the threads that it killed: reaping them from here breaks that circle.
func (l *timeLimit) nudge(tid int) {
	defer fault.Recover(new(error)) // a timer calls it
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended {
		return
	}
	const trapped = 4 // CLD_TRAPPED; lower codes are deaths
	for _, id := range l.tasks {
		var info unix.Siginfo
		const flags = unix.WEXITED | unix.WNOHANG | unix.WALL
		err := unix.Waitid(unix.P_PID, id, &info, flags|unix.WNOWAIT, nil)
		// The numbers that an exec does away with are never heard of again.
		if errors.Is(err, unix.ECHILD) ||
			err == nil && info.Signo != 0 && info.Code < trapped && unix.Waitid(unix.P_PID, id, &info, flags, nil) == nil {
			l.reaped = append(l.reaped, id)
		}
	}
	_ = unix.Tgkill(unix.Getpid(), tid, nudgeSignal)
	l.timer.Reset(nudgeInterval)
}

// check runs on the tracer's thread after an interrupted wait. The limit may be nil.
func (l *timeLimit) check(tr *Tracer) error {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, id := range l.reaped {
		if task := tr.tasks[id]; task != nil {
			tr.forget(task)
		}
	}
	l.reaped = nil
	if time.Now().After(l.deadline) {
		return ErrTimeout
	}
	return nil
}

// allowNudges clears the SA_RESTART that Go sets on every handler, so that the signal ends a wait4.
var allowNudges = sync.OnceFunc(func() {
	signal.Notify(make(chan os.Signal, 1), nudgeSignal)
	const restart = 0x10000000
	var action struct{ handler, flags, restorer, mask uint64 }
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(nudgeSignal), 0, uintptr(unsafe.Pointer(&action)), 8, 0, 0)
	action.flags &^= restart
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(nudgeSignal), uintptr(unsafe.Pointer(&action)), 0, 8, 0, 0)
})
