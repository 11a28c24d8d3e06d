package cgroup

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"deltabox/golib/wire"
)

// TestMain lets the test program play the other processes.
func TestMain(m *testing.M) {
	play := map[string]func(){"launcher": playLauncher, "serve": playServe, "hog": playHog}[os.Args[len(os.Args)-1]]
	if play == nil {
		os.Exit(m.Run())
	}
	if !inGuest() {
		panic("the roles are played only in the QEMU guest")
	}
	play()
}

func as(role string) *exec.Cmd {
	command := exec.Command("/proc/self/exe", role)
	command.Stderr = os.Stderr
	return command
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func socketPair() (*os.File, *os.File) {
	pair := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	return os.NewFile(uintptr(pair[0]), "launcher"), os.NewFile(uintptr(pair[1]), "serve")
}

// playLauncher starts serve in namespaces like the helper's.
func playLauncher() {
	ours, theirs := socketPair()
	server := must(wire.NewServer(ours))
	defer Answer(server)()
	go func() { _ = server.Serve() }()

	ids := func(own int) []syscall.SysProcIDMap {
		if own == 0 { // serve is not the host's root, but its capabilities reach root's files
			return []syscall.SysProcIDMap{{ContainerID: 0, HostID: 100000, Size: 1}, {ContainerID: 1, HostID: 0, Size: 1}}
		}
		return []syscall.SysProcIDMap{{ContainerID: 0, HostID: own, Size: 1}}
	}
	serve := as("serve")
	serve.Stdin, serve.Stdout, serve.ExtraFiles = os.Stdin, os.Stdout, []*os.File{theirs}
	serve.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNS,
		UidMappings: ids(os.Geteuid()),
		GidMappings: ids(os.Getegid()),
		Credential:  &syscall.Credential{NoSetGroups: true},
	}
	must(0, serve.Run())
}

// playServe prints why there is no cgroup, or else "claimed" once a process of its own is in a group.
// It leaves that process and that group behind when its input ends.
func playServe() {
	home, err := Claim(must(wire.NewClient(os.NewFile(3, "launcher"))))
	if err != nil {
		fmt.Printf("named=%v: %v\n", errors.Is(err, ErrNamed), err)
		return
	}
	must(0, must(home.New(64*mebibyte, 10)).Add(must(spawn(exec.Command("sleep", "60"))).pid))
	fmt.Println("claimed")
	must(io.Copy(io.Discard, os.Stdin))
}

func playHog() {
	for {
		var mebibytes int
		if _, err := fmt.Scan(&mebibytes); err != nil {
			return
		}
		if mebibytes > 0 {
			must(unix.Mmap(-1, 0, mebibytes*mebibyte, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_POPULATE))
		}
		fmt.Println("taken")
	}
}
