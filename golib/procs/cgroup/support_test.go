package cgroup

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/testneeds"
)

const mebibyte = 1 << 20

// inGuest is the proof that the cgroups here are those of a throwaway machine.
func inGuest() bool {
	options, _ := os.ReadFile("/proc/cmdline")
	return slices.Contains(strings.Fields(string(options)), "deltabox_guest=1")
}

// playground is the cgroup that was delegated to the tests, which step aside into a leaf of it.
var playground = sync.OnceValues(func() (string, error) {
	path, err := locate(os.Getpid())
	if err != nil {
		return "", err
	}
	return path, enableControllers(at(path))
})

// newCgroup gives an empty cgroup that is the user's own, offers both controllers, and has no mark.
func newCgroup(t *testing.T) node {
	t.Helper()
	if !inGuest() {
		testneeds.ByDesign(t, "writes to cgroups, so it runs only in the QEMU guest: make test-guest")
	}
	parent, err := playground()
	check(t, err)
	path, err := os.MkdirTemp(parent, "test-")
	check(t, err)
	t.Cleanup(func() { eventually(t, "the test's cgroup is empty", func() bool { return at(path).remove() == nil }) })
	return at(path)
}

func mark(t *testing.T, cgroup node, name string) {
	t.Helper()
	check(t, unix.Setxattr(cgroup.path, name, []byte("1"), 0))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never came true that %s", what)
		}
	}
}

func childrenOf(t *testing.T, cgroup node) []string {
	t.Helper()
	names, err := cgroup.children()
	check(t, err)
	slices.Sort(names)
	return names
}

func read(t *testing.T, cgroup node, name string) string {
	t.Helper()
	words, err := cgroup.words(name)
	check(t, err)
	return strings.Join(words, " ")
}

// process is a child that answers in lines.
type process struct {
	*exec.Cmd
	pid    int
	input  io.WriteCloser
	output *bufio.Reader
}

func spawn(command *exec.Cmd) (*process, error) {
	input, err := command.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := command.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	return &process{command, command.Process.Pid, input, bufio.NewReader(output)}, nil
}

// start gives the child a process group, which ends with the test.
func start(t *testing.T, command *exec.Cmd) *process {
	t.Helper()
	if command.SysProcAttr == nil {
		command.SysProcAttr = &syscall.SysProcAttr{}
	}
	command.SysProcAttr.Setpgid = true
	child, err := spawn(command)
	check(t, err)
	t.Cleanup(child.kill)
	return child
}

func startIn(t *testing.T, cgroup node, command *exec.Cmd) *process {
	t.Helper()
	directory, err := cgroup.open(".", unix.O_RDONLY)
	check(t, err)
	defer directory.Close()
	command.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(directory.Fd())}
	return start(t, command)
}

func (p *process) kill() {
	if p.ProcessState == nil {
		_ = unix.Kill(-p.pid, unix.SIGKILL)
		_ = p.Wait()
	}
}

// line is empty if the child has ended.
func (p *process) line() string {
	line, _ := p.output.ReadString('\n')
	return strings.TrimSpace(line)
}

// takes has a hog fill so many more MiB, and reports whether it survived.
func (p *process) takes(mebibytes int) bool {
	_, _ = fmt.Fprintln(p.input, mebibytes)
	return p.line() == "taken"
}
