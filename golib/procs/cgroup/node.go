package cgroup

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// node is one cgroup's directory: a path, which starts from a descriptor if it is relative.
type node struct {
	from int
	path string
}

func at(path string) node { return node{unix.AT_FDCWD, path} }

func (n node) child(name string) node { return node{n.from, filepath.Join(n.path, name)} }

func (n node) create() error {
	if err := unix.Mkdirat(n.from, n.path, 0o755); err != nil {
		return fmt.Errorf("make the cgroup %s: %w", n.path, err)
	}
	return nil
}

func (n node) open(name string, flags int) (*os.File, error) {
	path := filepath.Join(n.path, name)
	fd, err := unix.Openat(n.from, path, flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

func (n node) write(name, value string) error {
	file, err := n.open(name, unix.O_WRONLY)
	if err == nil {
		_, err = file.WriteString(value)
		file.Close()
	}
	if err != nil {
		return fmt.Errorf("give %q to a cgroup: %w", value, err)
	}
	return nil
}

func (n node) words(name string) ([]string, error) {
	file, err := n.open(name, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(file)
	return strings.Fields(string(text)), err
}

// counters reads a file of "name number" lines.
func (n node) counters(name string) (map[string]int64, error) {
	words, err := n.words(name)
	counters := map[string]int64{}
	for ; err == nil && len(words) >= 2; words = words[2:] {
		counters[words[0]], err = strconv.ParseInt(words[1], 10, 64)
	}
	return counters, err
}

// admit moves a process here with all its threads. The kernel reads the PID in the caller's namespace.
func (n node) admit(pid int) error {
	if pid <= 0 { // zero would move the caller
		return fmt.Errorf("move process %d to the cgroup %s: %w", pid, n.path, unix.EINVAL)
	}
	return n.write("cgroup.procs", strconv.Itoa(pid))
}

func (n node) children() (names []string, err error) {
	directory, err := n.open(".", unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer directory.Close()
	entries, err := directory.ReadDir(-1)
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// remove removes the cgroup and all below it. It fails with EBUSY while one has a process that is not yet a zombie.
func (n node) remove() error {
	names, _ := n.children() // one that is missed makes the last step fail
	for _, name := range names {
		_ = n.child(name).remove()
	}
	if err := unix.Unlinkat(n.from, n.path, unix.AT_REMOVEDIR); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("remove the cgroup %s: %w", n.path, err)
	}
	return nil
}
