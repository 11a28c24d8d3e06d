// Package probe tries, for real, each thing that DeltaBox needs of the kernel.
//
// It runs in the helper program because security policy, such as an AppArmor profile, attaches to that file.
package probe

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// The probe starts itself again with these arguments.
const (
	insideMode = "--inside" // in new namespaces, with a scratch directory
	idleMode   = "--idle"   // waits for the end of its input
)

// Exit statuses. A failed step has been reported; anything else has not.
const (
	passed     = 0
	stepFailed = 1
	misused    = 64
)

const sandboxNamespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID |
	unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWNET

// outcome is one line of the probe's output.
type outcome struct {
	Step  string `json:"step"`
	Error string `json:"error,omitempty"`
}

type step struct {
	name string
	try  func() error
}

// Main takes the store's directory. It prints one JSON object for each step, and stops at the first that fails.
func Main(args []string) int {
	switch {
	case len(args) == 1 && args[0] == idleMode:
		_, _ = io.Copy(io.Discard, os.Stdin)
		return passed
	case len(args) == 2 && args[0] == insideMode:
		// Tracing and seccomp filters belong to a thread.
		runtime.LockOSThread()
		return run(insideSteps(args[1])...)
	case len(args) == 1:
		return outside(args[0])
	default:
		fmt.Fprintln(os.Stderr, "usage: deltabox-helper probe STORE")
		return misused
	}
}

func run(steps ...step) int {
	for _, s := range steps {
		if report(s.name, s.try()) != passed {
			return stepFailed
		}
	}
	return passed
}

func report(name string, err error) int {
	line, status := outcome{Step: name}, passed
	if err != nil {
		line.Error, status = err.Error(), stepFailed
	}
	if json.NewEncoder(os.Stdout).Encode(line) != nil {
		return stepFailed
	}
	return status
}

func outside(store string) int {
	var scratch string
	defer func() { _ = os.RemoveAll(scratch) }()
	status := run(
		step{"kernel", Kernel},
		step{"store", func() (err error) {
			if err = os.MkdirAll(store, 0o700); err == nil {
				scratch, err = os.MkdirTemp(store, "probe-")
			}
			return err
		}},
		step{"user-namespace", func() error {
			if err := self(unix.CLONE_NEWUSER, idleMode).Run(); err != nil {
				return fmt.Errorf("create a user namespace: %w", cause(err))
			}
			return nil
		}},
	)
	if status != passed {
		return status
	}

	inside := self(sandboxNamespaces, insideMode, scratch)
	inside.Stdout, inside.Stderr = os.Stdout, os.Stderr
	err := inside.Run()
	switch {
	case err == nil:
		return passed
	case inside.ProcessState != nil && inside.ProcessState.ExitCode() == stepFailed:
		return stepFailed
	default:
		return report("namespaces", fmt.Errorf("run in new PID, mount, IPC, UTS and network namespaces: %w", cause(err)))
	}
}

// self makes a command that runs the probe again, as root of the new namespaces if there are any.
func self(namespaces uintptr, args ...string) *exec.Cmd {
	command := exec.Command("/proc/self/exe", append([]string{"probe"}, args...)...)
	if namespaces != 0 {
		command.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  namespaces,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: 0, HostID: os.Geteuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: 0, HostID: os.Getegid(), Size: 1}},
		}
	}
	return command
}

// cause drops the "fork/exec /proc/self/exe" that Go puts before a refused clone.
func cause(err error) error {
	var errno syscall.Errno
	if errors.As(err, &errno) {
		return errno
	}
	return err
}
