package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/log"
	"deltabox/golib/procs/cgroup"
	"deltabox/golib/procs/criu"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/sys/ids"
	"deltabox/golib/sys/quota"
	"deltabox/golib/sys/userfault"
	"deltabox/golib/wire"
)

// launch runs serve as the init of new namespaces. They are made after this program's own exec,
// so that an AppArmor profile for it can allow them.
func launch(store string) int {
	syscall.CloseOnExec(hostFD)
	socket := os.NewFile(socketFD, "engine")
	shares := quota.Share()
	encoded, _ := json.Marshal(shares) // plain data
	server := exec.Command("/proc/self/exe", "serve", store)
	server.Env = append(server.Environ(), sharesVariable+"="+string(encoded))
	server.Args[0] = os.Args[0]
	server.Stderr = os.Stderr
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return decline(socket, fmt.Errorf("make the launcher's socket: %w", err))
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "server"), os.NewFile(uintptr(pair[1]), "launcher")
	server.ExtraFiles = []*os.File{socket, os.NewFile(hostFD, "host"), theirs}
	server.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if err := shares.MakeNamespace(func() error { return ids.Start(server) }); errors.Is(err, unix.EAGAIN) {
		return decline(socket, fault.New(fault.LimitExceeded, "start the helper: this user has too many processes (see ulimit -u): %w", err))
	} else if err != nil {
		return decline(socket, fault.New(fault.HostUnsupported,
			"cannot make a user namespace (%w); run `deltabox doctor` for the remedy", err))
	}
	socket.Close()
	theirs.Close()
	defer answerHelper(ours, server.Process.Pid)()
	_ = server.Wait() // the exit code says as much
	return server.ProcessState.ExitCode()
}

// answerHelper serves the calls that need the host's namespaces. Call cleanUp once the helper has ended.
func answerHelper(socket *os.File, helperPID int) (cleanUp func()) {
	const work = "serving the helper from its launcher"
	second, err := unix.FcntlInt(socket.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	calls, errServer := wire.NewServer(socket)
	if log.Failure(context.Background(), work, errors.Join(err, errServer)); errServer != nil {
		unix.Close(second)
		return func() {}
	}
	calls.ForwardLog("launcher")
	criu.Answer(calls, helperPID)
	userfault.Answer(calls, helperPID)
	cleanUp = cgroup.Answer(calls)
	fault.Go(func() {
		defer func() { _ = unix.Shutdown(second, unix.SHUT_RDWR) }() // or the helper's calls would wait for ever
		log.Failure(context.Background(), work, unlessHungUp(calls.Serve()))
	}, nil)
	return cleanUp
}

// decline tells the engine why the helper cannot work.
func decline(socket *os.File, cause error) int {
	if server, err := wire.NewServer(socket); err == nil {
		procsrpc.Ready.Handle(server, func(wire.None) (wire.None, error) { return false, cause })
		log.Failure(context.Background(), "answering the engine", unlessHungUp(server.Serve()))
	}
	return 1
}
