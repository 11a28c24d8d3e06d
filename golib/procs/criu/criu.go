// Package criu has CRIU dump a generation's processes, and restore them into another generation.
//
// A dump needs the host's root, so the helper's launcher runs it. A restore must leave its processes in
// the helper's user namespace and under the sandbox's seccomp filter, so a fork of the zygote runs it.
// Either is a job: a run of the helper's own program, in the helper's PID and mount namespaces,
// which drives CRIU through go-criu.
package criu

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/procs/parked"
	"deltabox/golib/sys/hostenv"
	"deltabox/golib/sys/ids"
	"deltabox/golib/sys/mountfd"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/wire"
)

// variable names the program to use in place of the criu on the PATH.
const variable = "DELTABOX_CRIU"

// Tool is one helper's CRIU.
type Tool struct {
	launcher *wire.Client
	zygote   *parked.Zygote
	setting  func() (setting, error)
}

// setting is what all jobs share.
type setting struct {
	Program string
	// Scratch is a tmpfs, for logs and for CRIU's findings about the kernel, which it keeps nowhere else.
	Scratch string
}

// New makes the tool. launcher is a client of the server that was given to Answer.
func New(launcher *wire.Client, zygote *parked.Zygote) *Tool {
	t := &Tool{launcher: launcher, zygote: zygote}
	t.setting = sync.OnceValues(t.find)
	return t
}

// Found says why there is no CRIU to try.
func (t *Tool) Found() error {
	_, err := t.setting()
	return err
}

func (t *Tool) find() (s setting, err error) {
	if !ids.CallerIsRoot() {
		return s, errors.New("CRIU needs root")
	}
	name := hostenv.Get(variable)
	if name == "" {
		if s.Program, err = exec.LookPath("criu"); err != nil {
			return s, fmt.Errorf("no criu is on the PATH, and %s is not set", variable)
		}
	} else if s.Program, err = exec.LookPath(name); err != nil {
		return s, fmt.Errorf("%s: %w", variable, err)
	}
	if s.Program, err = filepath.Abs(s.Program); err != nil {
		return s, err
	}
	scratch, err := mountfd.New("tmpfs", mountfd.Inert, "mode", "700")
	s.Scratch = shared(scratch)
	return s, err
}

// shared is the path by which a job reaches a descriptor of the helper.
func shared(fd int) string { return procfs.Path(unix.Getpid(), "fd/"+strconv.Itoa(fd)) }

// Dump writes a tree of processes to an empty directory, and leaves them as they were. Nobody may trace them.
func (t *Tool) Dump(request Dump) error {
	_, err := t.run(job{Dump: &request}, t.runAsRoot)
	return err
}

func (t *Tool) runAsRoot(path string) error {
	_, err := runAsRoot.Call(t.launcher, path)
	return err
}

// Restore brings a dump back in a generation that has only its init. In init's place the processes have a
// go-between for their parent, which is the helper's child. It gives the go-between's PID. pager may be nil.
func (t *Tool) Restore(tracer *ptrace.Tracer, request Restore, pager *Pager) (int, error) {
	if pager != nil {
		request.PagerWork = pager.work
	}
	return t.run(job{Restore: &request}, func(path string) error { return t.runConfined(tracer, request.Init, path) })
}

func (t *Tool) run(j job, execute func(path string) error) (pid int, err error) {
	if j.Setting, err = t.setting(); err != nil {
		return 0, fault.New(fault.HostUnsupported, "%w", err)
	}
	fd, err := unix.MemfdCreate("job", unix.MFD_CLOEXEC)
	if err != nil {
		return 0, fmt.Errorf("describe a job for CRIU: %w", err)
	}
	defer unix.Close(fd)
	path := shared(fd)
	if err := j.save(path); err != nil {
		return 0, err
	}
	if err := execute(path); err != nil {
		return 0, fmt.Errorf("run CRIU: %w", err)
	}
	if err := j.load(path); err != nil {
		return 0, err
	}
	switch {
	case j.Failure != nil:
		return 0, j.Failure
	case !j.Done:
		return 0, errors.New("the process that ran CRIU was killed")
	}
	return j.PID, nil
}

func (t *Tool) runConfined(tracer *ptrace.Tracer, init int, path string) error {
	held, task, err := t.zygote.Fork(tracer, 0)
	if err != nil {
		return err
	}
	defer held.Abandon(task)
	pidfd, err := unix.PidfdOpen(task.ID, 0)
	if err != nil {
		return err
	}
	defer unix.Close(pidfd)
	var b ptrace.Batch
	b.Call("open the helper", unix.SYS_PIDFD_OPEN, unix.Getpid())
	b.Call("leave the empty mount namespace", unix.SYS_SETNS, 0, unix.CLONE_NEWNS)
	// The processes inherit it. They could not join later, when they have threads.
	b.Call("open the sandbox's init", unix.SYS_PIDFD_OPEN, init)
	b.Call("enter the time namespace", unix.SYS_SETNS, 1, unix.CLONE_NEWTIME)
	b.Call("close descriptors", unix.SYS_CLOSE_RANGE, 0, -1)
	for range 3 {
		b.Call("open /dev/null", unix.SYS_OPEN, b.String(os.DevNull), unix.O_RDWR)
	}
	b.Call("execute the helper", unix.SYS_EXECVE, b.String(helperProgram), b.Strings(arguments(path)), b.Strings(nil))
	if err := task.Run(&b); err != nil {
		return err
	}
	task.Mask = 0
	if err := task.Resume(); err != nil {
		return err
	}
	return AwaitEnd(pidfd)
}

// AwaitEnd waits until the process of a pidfd has ended.
func AwaitEnd(pidfd int) error {
	for {
		if _, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, -1); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
