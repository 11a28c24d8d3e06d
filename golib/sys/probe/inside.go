package probe

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// insideSteps run as init of new namespaces, so their mounts and processes end with the probe.
func insideSteps(scratch string) []step {
	return []step{
		{"namespaces", tryCapabilities},
		{"proc", tryProc},
		{"time-namespace", tryTimeNamespace},
		{"overlay", func() error { return tryOverlay(scratch) }},
		{"ptrace", tryPtrace},
		{"checkpoint-restore", tryCheckpointRestore},
		{"seccomp", trySeccompListener},
	}
}

func explain(action string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", action, err)
}

// tryCapabilities finds the hosts that allow a user namespace but deny its capabilities, as AppArmor does.
func tryCapabilities() error {
	if os.Getpid() != 1 {
		return errors.New("the probe is not in namespaces of its own")
	}
	return explain("change a mount in a new namespace", unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
}

// tryProc fails where parts of the host's /proc are covered: the kernel will not reveal them.
func tryProc() error {
	return explain("mount /proc", unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""))
}

// tryTimeNamespace leaves its thread locked, and so ends it: before Linux 6.2 that thread could make no other.
func tryTimeNamespace() error {
	outcome := make(chan error)
	go func() {
		runtime.LockOSThread()
		outcome <- unix.Unshare(unix.CLONE_NEWTIME)
	}()
	return explain("make a time namespace", <-outcome)
}

func tryOverlay(scratch string) error {
	// Relative names keep the store's path out of the mount options.
	if err := os.Chdir(scratch); err != nil {
		return err
	}
	for _, directory := range []string{"lower/replaced/old", "upper", "work", "merged"} {
		if err := os.MkdirAll(directory, 0o700); err != nil {
			return err
		}
	}
	// Overlayfs leaves a directory of mode 0 there, which only this namespace's root can enter.
	defer func() { _ = os.RemoveAll("work") }()
	const options = "userxattr,volatile,lowerdir=lower,upperdir=upper,workdir=work"
	if err := unix.Mount("overlay", "merged", "overlay", 0, options); err != nil {
		return explain("mount an overlay in the store", err)
	}
	defer func() { _ = unix.Unmount("merged", unix.MNT_DETACH) }()

	// This takes a whiteout and an extended attribute, which not every file system has.
	if err := os.RemoveAll("merged/replaced"); err != nil {
		return explain("remove a directory from an overlay in the store", err)
	}
	return explain("replace a directory of an overlay in the store", os.Mkdir("merged/replaced", 0o700))
}

func tryPtrace() error {
	child := self(0, idleMode)
	input, err := child.StdinPipe()
	if err != nil {
		return err
	}
	defer input.Close()
	if err := child.Start(); err != nil {
		return explain("start a process", err)
	}
	defer func() { _ = child.Process.Kill() }()
	pid := child.Process.Pid

	if err := unix.PtraceSeize(pid); err != nil {
		return explain("attach to a child with ptrace", err)
	}
	if err := unix.PtraceInterrupt(pid); err != nil {
		return explain("stop a traced child", err)
	}
	if _, err := unix.Wait4(pid, nil, unix.WALL, nil); err != nil {
		return explain("wait for a traced child", err)
	}
	var registers unix.PtraceRegs
	if err := unix.PtraceGetRegs(pid, &registers); err != nil {
		return explain("read a traced child's registers", err)
	}
	var rseq [24]byte
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_RSEQ_CONFIGURATION, uintptr(pid),
		uintptr(len(rseq)), uintptr(unsafe.Pointer(&rseq)), 0, 0); errno != 0 {
		return explain("read a traced child's restartable sequences", errno)
	}
	return borrowDescriptor(pid)
}

func borrowDescriptor(pid int) error {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return explain("pidfd_open", err)
	}
	defer unix.Close(pidfd)
	borrowed, err := unix.PidfdGetfd(pidfd, 0, 0)
	if err != nil {
		return explain("pidfd_getfd", err)
	}
	return unix.Close(borrowed)
}

func tryCheckpointRestore() error {
	const compareMemory = 1 // KCMP_VM
	me := uintptr(os.Getpid())
	if _, _, errno := unix.Syscall6(unix.SYS_KCMP, me, me, compareMemory, 0, 0, 0); errno != 0 {
		return explain("kcmp", errno)
	}
	var size uint32
	if _, _, errno := unix.Syscall6(unix.SYS_PRCTL, unix.PR_SET_MM, unix.PR_SET_MM_MAP_SIZE,
		uintptr(unsafe.Pointer(&size)), 0, 0, 0); errno != 0 {
		return explain("prctl(PR_SET_MM_MAP)", errno)
	}
	return tryChosenPID()
}

// cloneArguments is struct clone_args, as far as set_tid_size.
type cloneArguments struct {
	_          [4]uint64
	exitSignal uint64
	_          [3]uint64
	pids       *int32
	pidCount   uint64
}

func tryChosenPID() error {
	wanted := int32(300) // above this namespace's few tasks, and below the smallest pid_max
	pid, errno := forkAndExit(&cloneArguments{exitSignal: uint64(unix.SIGCHLD), pids: &wanted, pidCount: 1})
	if errno != 0 {
		return explain("clone3 with a chosen PID", errno)
	}
	if pid != uintptr(wanted) {
		return fmt.Errorf("clone3 gave PID %d instead of %d", pid, wanted)
	}
	_, err := unix.Wait4(int(pid), nil, 0, nil)
	return explain("wait for a cloned child", err)
}

// forkAndExit's child has none of Go's threads, so it must not enter the runtime.
//
//go:nosplit
//go:norace
func forkAndExit(arguments *cloneArguments) (uintptr, unix.Errno) {
	pid, _, errno := unix.RawSyscall(unix.SYS_CLONE3, uintptr(unsafe.Pointer(arguments)), unsafe.Sizeof(*arguments), 0)
	if errno == 0 && pid == 0 {
		_, _, _ = unix.RawSyscall(unix.SYS_EXIT_GROUP, 0, 0, 0)
	}
	return pid, errno
}

// trySeccompListener gets EBUSY under a filter that has a listener already: a task can have only one.
func trySeccompListener() error {
	allow := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}
	program := unix.SockFprog{Len: 1, Filter: &allow}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return explain("install a seccomp filter with a listener", errno)
	}
	return unix.Close(int(listener))
}
