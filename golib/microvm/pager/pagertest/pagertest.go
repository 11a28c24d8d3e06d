// Package pagertest does to a page server what Firecracker does, for tests and the benchmark.
package pagertest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/microvm/pager"
	"deltabox/golib/sys/userfault"
)

const snapshotVariable = "DELTABOX_PAGERTEST_SNAPSHOT"

// ServeIfChild must come first in a program that calls Restore. The server needs a process of its own, as Go's
// runtime would wait for the thread that waits for its page.
func ServeIfChild() {
	snapshot := os.Getenv(snapshotVariable)
	if snapshot == "" {
		return
	}
	conn, err := net.FileConn(os.Stdin)
	if socket, _ := conn.(*net.UnixConn); err == nil {
		err = pager.Serve(socket, snapshot)
	}
	if err != nil {
		fmt.Fprint(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Snapshot is one of a chain. The zero value is the parent of the first.
type Snapshot struct {
	Dir         string
	Depth, Size int
}

// Add makes the next snapshot in a new directory, with the pages that fill writes.
func (s Snapshot) Add(dir string, size int, fill func(layer *os.File) error) (Snapshot, error) {
	next := Snapshot{dir, s.Depth + 1, size}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return next, err
	}
	layer, err := os.Create(pager.LayerPath(dir, next.Depth))
	if err != nil {
		return next, err
	}
	if err := errors.Join(layer.Truncate(int64(size)), fill(layer), layer.Close()); err != nil {
		return next, err
	}
	return next, pager.Index(dir, next.Depth, s.Dir)
}

// Machine is a memory that a page server fills.
type Machine struct {
	Memory []byte

	socket    int
	server    *exec.Cmd
	complaint bytes.Buffer
}

// Restore maps size bytes, and hands them to a new server as two regions, the second of which comes first in the snapshot
// if swapped.
func Restore(snapshot string, size int, swapped bool) (*Machine, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, err
	}
	start := int(uintptr(unsafe.Pointer(&memory[0])))
	faults, err := watch(start, size)
	if err != nil {
		return nil, fmt.Errorf("userfaultfd: %w", err)
	}
	defer unix.Close(int(faults))
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	theirs := os.NewFile(uintptr(pair[1]), "server")
	defer theirs.Close()
	m := &Machine{Memory: memory, socket: pair[0], server: exec.Command("/proc/self/exe")}
	m.server.Env, m.server.Stdin, m.server.Stderr = []string{snapshotVariable + "=" + snapshot}, theirs, &m.complaint
	m.server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	regions := []pager.Region{
		{Address: start, Size: size / 2, Offset: 0, PageSize: pager.PageSize},
		{Address: start + size/2, Size: size / 2, Offset: size / 2, PageSize: pager.PageSize},
	}
	if swapped {
		regions[0].Offset, regions[1].Offset = size/2, 0
	}
	handshake, err := json.Marshal(regions)
	return m, errors.Join(err, m.server.Start(), unix.Sendmsg(m.socket, handshake, unix.UnixRights(int(faults)), nil, 0))
}

// watch asks only for faults in user mode, which needs no privilege.
func watch(start, size int) (userfault.FD, error) {
	const userModeOnly, apiRequest, api, removeEvent = 1, 0xc018aa3f, 0xaa, 1 << 3
	fd, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, unix.O_CLOEXEC|unix.O_NONBLOCK|userModeOnly, 0, 0)
	if errno == 0 {
		_, _, errno = unix.Syscall(unix.SYS_IOCTL, fd, apiRequest, uintptr(unsafe.Pointer(&[3]int{api, removeEvent})))
	}
	if errno != 0 {
		return -1, errno
	}
	return userfault.FD(fd), userfault.FD(fd).Register(start, size)
}

// Close gives the server's complaint, if it had one.
func (m *Machine) Close() error {
	unix.Close(m.socket)
	if err := m.server.Wait(); err != nil {
		return fmt.Errorf("%w: %s", err, &m.complaint)
	}
	return unix.Munmap(m.Memory)
}
