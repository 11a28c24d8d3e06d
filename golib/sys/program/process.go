package program

import (
	"errors"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/sys/hostenv"
	"deltabox/golib/sys/hostfork"
)

// clearingTime is how long a program has to end. What a pull has not removed by then is left to the next.
const clearingTime = 2 * time.Second

// process leads a process group. The host may reap it at any time, so signals go only through pidfds.
type process struct {
	pid, pidfd int
	output     *os.File
	ended      chan struct{}
	status     int // once it has ended: its exit status, or minus its signal, or zero if the host took that
}

// fileOf gives a file with no name, at its start.
func fileOf(data []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate("input", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "input")
	if _, err := file.WriteAt(data, 0); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func start(args []string, input []byte) (*process, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	stdin := null
	if len(input) > 0 {
		if stdin, err = fileOf(input); err != nil {
			return nil, err
		}
		defer stdin.Close()
	}
	// If the host has closed its standard error, that number may belong to a private file, which is close-on-exec.
	stderr := os.Stderr
	if flags, err := unix.FcntlInt(2, unix.F_GETFD, 0); err != nil || flags&unix.FD_CLOEXEC != 0 {
		stderr = null
	}
	output, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	hostfork.Exclude(theirs)
	p := &process{pidfd: -1, output: output, ended: make(chan struct{})}
	started, err := os.StartProcess(args[0], args, &os.ProcAttr{
		Env:   append([]string{}, hostenv.All()...), // nil would mean the environment at load time
		Files: []*os.File{stdin, theirs, stderr},
		// In a session of its own, a Ctrl-C that the host handles does not end it.
		Sys: &syscall.SysProcAttr{Setsid: true, PidFD: &p.pidfd},
	})
	if err != nil {
		output.Close()
		return nil, err
	}
	p.pid = started.Pid
	fault.Go(func() {
		defer close(p.ended)
		state, err := started.Wait()
		if err != nil { // the host ignores SIGCHLD or reaps for us, but the program has ended
			_ = started.Release()
			return
		}
		p.status = state.ExitCode()
		if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
			p.status = -int(status.Signal())
		}
	}, nil)
	return p, nil
}

// stop ends a program that still runs, with its group, which may hold a credential helper.
func (p *process) stop() {
	defer unix.Close(p.pidfd)
	p.output.Close()
	for _, signal := range []unix.Signal{unix.SIGTERM, unix.SIGKILL} {
		select {
		case <-p.ended:
			return
		default:
		}
		const toGroup = 1 << 2 // PIDFD_SIGNAL_PROCESS_GROUP
		if err := unix.PidfdSendSignal(p.pidfd, signal, nil, toGroup); errors.Is(err, unix.EINVAL) {
			p.signalEach(signal)
		}
		select {
		case <-p.ended:
		case <-time.After(clearingTime):
		}
	}
}

// signalEach does without that flag, which needs Linux 6.9. A group's number is ours only while its leader exists,
// so the members are pinned first, and the leader is checked after that.
func (p *process) signalEach(signal unix.Signal) {
	isMember := func(pid int) bool {
		group, err := unix.Getpgid(pid)
		return err == nil && group == p.pid
	}
	members := []int{p.pidfd}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == p.pid || !isMember(pid) {
			continue
		}
		if pidfd, err := unix.PidfdOpen(pid, 0); err == nil {
			defer unix.Close(pidfd)
			if isMember(pid) {
				members = append(members, pidfd)
			}
		}
	}
	if unix.PidfdSendSignal(p.pidfd, 0, nil, 0) == nil {
		for _, pidfd := range members {
			_ = unix.PidfdSendSignal(pidfd, signal, nil, 0)
		}
	}
}
