package criu

import (
	"fmt"
	"os/exec"

	"golang.org/x/sys/unix"

	"deltabox/golib/helper/procfs"
	"deltabox/golib/helper/view/threads"
	"deltabox/golib/wire"
)

// runAsRoot is a call from the helper to its launcher. It takes the path of a job.
const runAsRoot wire.Method[string, wire.None] = "criu.run"

// Answer adds that call to the server of the launcher, which has stayed in the host's user namespace.
func Answer(server *wire.Server, helperPID int) {
	runAsRoot.Handle(server, func(path string) (wire.None, error) {
		return true, threads.Once(func() error {
			// In its PID namespace, CRIU knows the processes by the helper's numbers, and ends when it does.
			if err := enter(helperPID); err != nil {
				return fmt.Errorf("enter the helper's namespaces: %w", err)
			}
			return (&exec.Cmd{Path: helperProgram, Args: arguments(path), Env: []string{}}).Run()
		})
	})
}

func enter(pid int) error {
	for _, name := range []string{"ns/pid", "ns/mnt"} { // the second changes /proc
		fd, err := procfs.Open(pid, name, unix.O_RDONLY)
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
