// Package procfs reads what the helper's /proc says about tasks.
//
// A checkpoint reads these files while the workload waits, so they are parsed here without
// os.File, whose poller registration doubles the system calls.
package procfs

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Path names a file of a task, by the task's number in the helper's PID namespace.
func Path(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// Open opens a file of a task.
func Open(pid int, name string, flags int) (int, error) {
	fd, err := unix.Open(Path(pid, name), flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("open %s: %w", Path(pid, name), err)
	}
	return fd, nil
}

// Read gives a whole file of a task.
func Read(pid int, name string) (string, error) { return anywhere.read("", Path(pid, name)) }

// Write sets a file of a task.
func Write(pid int, name, value string) error {
	fd, err := Open(pid, name, unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if _, err := unix.Write(fd, []byte(value)); err != nil {
		return fmt.Errorf("write %s: %w", Path(pid, name), err)
	}
	return nil
}

// Link reads a symbolic link of a task.
func Link(pid int, name string) (string, error) { return anywhere.Link(Path(pid, name)) }

// Numbers lists the numeric entries of a task's directory: "fd" or "task".
func Numbers(pid int, name string) ([]int, error) {
	dir, err := OpenDir(pid, name)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Numbers()
}

// Children lists the processes that one thread has forked or adopted.
func Children(tid int) ([]int, error) {
	text, err := Read(tid, "task/"+strconv.Itoa(tid)+"/children")
	return integers(text), err
}

// Descendants visits the processes under one, parents first, as they run. One that ends or is adopted meanwhile
// may be left out, or come twice. The status of the first is empty.
func Descendants(pid int, visit func(child int, status, parent Fields)) { descend(pid, "", visit) }

func descend(pid int, parent Fields, visit func(int, Fields, Fields)) {
	threads, _ := Numbers(pid, "task")
	for _, thread := range threads {
		children, _ := Children(thread)
		for _, child := range children {
			if status, err := ReadFields(child, "status"); err == nil {
				visit(child, status, parent)
				descend(child, status, visit)
			}
		}
	}
}

// SameNamespace reports whether two tasks are in one namespace of a kind.
func SameNamespace(a, b int, kind string) bool {
	first, err := Link(a, "ns/"+kind)
	second, _ := Link(b, "ns/"+kind)
	return err == nil && first == second
}

// Arguments gives a process's command line.
func Arguments(pid int) ([]string, error) {
	text, err := Read(pid, "cmdline")
	if text == "" {
		return nil, err
	}
	return strings.Split(strings.TrimRight(text, "\x00"), "\x00"), nil
}

// CString gives the text before the first NUL.
func CString(data []byte) string {
	text, _, _ := bytes.Cut(data, []byte{0})
	return string(text)
}

func integers(text string) []int {
	var numbers []int
	for word := range strings.FieldsSeq(text) {
		number, _ := strconv.Atoi(word)
		numbers = append(numbers, number)
	}
	return numbers
}
