// Package child starts the engine's private programs, which end with the host however that ends.
package child

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/sys/probe"
	"deltabox/golib/wire"
)

// A program gets its socket, and a pidfd of the host: a child of the host's fork() would keep the socket open.
const (
	SocketFD = 3
	HostFD   = 4
)

// Child is a running program.
type Child struct {
	Client *wire.Client
	ended  chan struct{}
}

// Start runs a program in a session of its own.
func Start(path string, args, env []string, attributes syscall.SysProcAttr) (*Child, error) {
	if err := probe.Kernel(); err != nil {
		return nil, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("make its socket: %w", err)
	}
	theirs := os.NewFile(uintptr(pair[1]), "helper")
	defer theirs.Close()
	client, err := wire.NewClient(os.NewFile(uintptr(pair[0]), "helper"))
	if err != nil {
		return nil, err
	}
	// Jupyter's Stop button, and a terminal's Ctrl-C, signal the host's whole process group.
	attributes.Setsid = true
	process, err := execute(path, args, &os.ProcAttr{Env: env, Sys: &attributes}, theirs)
	if err != nil {
		client.Close()
		return nil, err
	}
	c := &Child{Client: client, ended: make(chan struct{})}
	fault.Go(func() {
		defer close(c.ended)
		_, _ = process.Wait() // it fails if the host ignores SIGCHLD or reaps for us, but only once the child has ended
	}, nil)
	return c, nil
}

// Ended is closed once the program has ended, for whatever reason.
func (c *Child) Ended() <-chan struct{} { return c.ended }

// Stop returns once the program has ended. It may be repeated.
func (c *Child) Stop() {
	c.Client.Close()
	<-c.ended
}

func execute(path string, args []string, attributes *os.ProcAttr, socket *os.File) (*os.Process, error) {
	pidfd, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		return nil, err
	}
	host := os.NewFile(uintptr(pidfd), "host")
	defer host.Close()
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	stderr := os.Stderr
	if _, err := stderr.Stat(); err != nil {
		stderr = null
	}
	attributes.Files = []*os.File{null, null, stderr, socket, host}
	return os.StartProcess(path, args, attributes)
}

// AwaitHost returns, in a child, once the host has ended.
func AwaitHost() error {
	for {
		if _, err := unix.Poll([]unix.PollFd{{Fd: HostFD, Events: unix.POLLIN}}, -1); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
