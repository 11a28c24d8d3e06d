package parked

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/clock"
	"deltabox/golib/procs/seccomp"
	"deltabox/golib/sys/ids"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// Zygote is the blank parked process from which every init, anchor and template descends. All inherit its seccomp filter.
type Zygote struct {
	*Process
	// Listener receives the calls that the filter sends to the helper.
	Listener int
	// FileLimit is the RLIMIT_NOFILE that the host had, and that new commands get.
	FileLimit unix.Rlimit
	// Filters is how many seccomp filters a process has if it added none.
	Filters int
}

// StartZygote starts the zygote's process. The calling thread becomes the parent of every parked process:
// it must live for ever, and never trace.
func StartZygote() (pid int, err error) {
	program, err := ptrace.NewBlankProgram()
	if err != nil {
		return 0, err
	}
	defer unix.Close(program)
	return ptrace.StartBlank(program, unix.CLONE_NEWNET|unix.CLONE_NEWIPC|unix.CLONE_NEWUTS)
}

// NewZygote prepares the process that StartZygote started, and moves it into an empty mount namespace.
func NewZygote(pid, emptyNamespace int) (*Zygote, error) {
	if err := clock.Check(); err != nil {
		return nil, err
	}
	zygote := &Zygote{}
	if err := unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &zygote.FileLimit); err != nil {
		return nil, fmt.Errorf("read the open-file limit: %w", err)
	}
	// A rebuilt process may have any descriptor up to the hard limit.
	if err := unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: zygote.FileLimit.Max, Max: zygote.FileLimit.Max}, nil); err != nil {
		return nil, fmt.Errorf("raise the open-file limit: %w", err)
	}
	err := ptrace.With(func(tracer *ptrace.Tracer) error {
		task, err := tracer.Grab(pid)
		if err != nil {
			return err
		}
		if zygote.Process, err = Adopt(task); err != nil {
			return err
		}
		if zygote.Listener, err = seccomp.Confine(task); err != nil {
			return err
		}
		return errors.Join(prepare(task, emptyNamespace), zygote.Park(task))
	})
	if err != nil {
		return nil, err
	}
	status, err := procfs.ReadFields(pid, "status")
	zygote.Filters = int(status.Number("Seccomp_filters", 10))
	return zygote, err
}

func prepare(task *ptrace.Task, emptyNamespace int) error {
	lastPID, err := unix.Open("/proc/sys/kernel/ns_last_pid", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open ns_last_pid, which needs CONFIG_CHECKPOINT_RESTORE: %w", err)
	}
	defer unix.Close(lastPID)
	given, err := task.Give([]int{emptyNamespace, lastPID})
	if err != nil {
		return err
	}
	const name, above = "deltabox", 100
	var b ptrace.Batch
	b.Call("enter the empty mount namespace", unix.SYS_SETNS, given[0], unix.CLONE_NEWNS)
	b.Call("move a descriptor", unix.SYS_DUP3, given[1], above, 0)
	b.Call("close descriptors", unix.SYS_CLOSE_RANGE, 0, above-1)
	b.Call("move a descriptor", unix.SYS_DUP3, above, LastPIDFD, 0)
	b.Call("close descriptors", unix.SYS_CLOSE, above)
	b.Call("set the host name", unix.SYS_SETHOSTNAME, b.String(name), len(name))
	b.Call("set the name", unix.SYS_PRCTL, unix.PR_SET_NAME, b.String(name))
	b.Call("set the umask", unix.SYS_UMASK, 0o022)
	// exec keeps what the host ignored.
	defaults := b.Reserve(32)
	for signal := 1; signal <= 64; signal++ {
		b.Try(unix.SYS_RT_SIGACTION, signal, defaults, 0, 8)
	}
	// Another user's groups may be what lets a sandbox read the host's Python.
	if ids.CallerIsRoot() {
		b.Try(unix.SYS_SETGROUPS, 0, 0)
	}
	return task.Run(&b)
}
