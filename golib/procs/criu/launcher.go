package criu

import (
	"fmt"
	"os/exec"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/threads"
	"deltabox/golib/wire"
)

// runAsRoot is a call from the helper to its launcher. It takes the path of a job.
const runAsRoot wire.Method[string, wire.None] = "criu.run"

// Answer adds that call to the server of the launcher, which has stayed in the host's user namespace.
func Answer(server *wire.Server, helperPID int) {
	runAsRoot.Handle(server, func(path string) (wire.None, error) {
		return true, threads.Once(func() error {
			// In its PID namespace, CRIU knows the processes by the helper's numbers, and ends when it does.
			if err := enter(helperPID, "pid", "mnt"); err != nil { // the second changes /proc
				return fmt.Errorf("enter the helper's namespaces: %w", err)
			}
			return (&exec.Cmd{Path: helperProgram, Args: arguments(path), Env: []string{}}).Run()
		})
	})
}

// enter moves the calling thread into namespaces of a process.
func enter(pid int, kinds ...string) error {
	for _, kind := range kinds {
		fd, err := procfs.Open(pid, "ns/"+kind, unix.O_RDONLY)
		if err != nil {
			return err
		}
		err = unix.Setns(fd, 0)
		unix.Close(fd)
		if err != nil {
			return err
		}
	}
	return nil
}
