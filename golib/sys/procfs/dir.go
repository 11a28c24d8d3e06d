package procfs

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/threads"
)

// Dir is an open directory of a task. The kernel checks each part of a path in /proc anew, which costs more than most reads.
type Dir struct {
	fd   int
	path string // with its slash
}

// anywhere takes absolute paths.
var anywhere = Dir{fd: unix.AT_FDCWD}

// OpenDir opens one. Close it afterwards.
func OpenDir(pid int, name string) (Dir, error) {
	fd, err := Open(pid, name, unix.O_RDONLY|unix.O_DIRECTORY)
	return Dir{fd, Path(pid, name) + "/"}, err
}

// Close closes it.
func (d Dir) Close() { unix.Close(d.fd) }

func (d Dir) read(prefix, name string) (string, error) {
	fd, err := unix.Openat(d.fd, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", fmt.Errorf("open %s%s: %w", d.path, name, err)
	}
	defer unix.Close(fd)
	var first [8 << 10]byte
	buffer := first[:]
	size := copy(buffer, prefix)
	for {
		n, err := unix.Read(fd, buffer[size:])
		if err != nil {
			return "", fmt.Errorf("read %s%s: %w", d.path, name, err)
		}
		if n == 0 {
			return string(buffer[:size]), nil
		}
		if size += n; len(buffer)-size < 1<<10 {
			buffer = append(make([]byte, 0, 4*size), buffer[:size]...)[:4*size]
		}
	}
}

// ReadEach reads a file for each of its numbered entries: the entry itself, or the one that suffix names under it.
// On failure, those that were not read are empty.
func (d Dir) ReadEach(numbers []int, suffix string) ([]Fields, error) {
	const share = 16
	all := make([]Fields, len(numbers))
	return all, threads.Spread(len(numbers), share, func(i int) error {
		text, err := d.read("\n", strconv.Itoa(numbers[i])+suffix)
		all[i] = Fields(text)
		return err
	})
}

// Link reads a symbolic link in it.
func (d Dir) Link(name string) (string, error) {
	var buffer [unix.PathMax]byte
	n, err := unix.Readlinkat(d.fd, name, buffer[:])
	if err != nil {
		return "", fmt.Errorf("read link %s%s: %w", d.path, name, err)
	}
	return string(buffer[:n]), nil
}

// Numbers lists its numeric entries, once.
func (d Dir) Numbers() (numbers []int, err error) {
	var buffer [4096]byte
	for {
		n, err := unix.Getdents(d.fd, buffer[:])
		if err != nil {
			return nil, fmt.Errorf("list %s: %w", d.path, err)
		}
		if n == 0 {
			return numbers, nil
		}
		_, _, names := unix.ParseDirent(buffer[:n], -1, nil)
		for _, entry := range names {
			if number, err := strconv.Atoi(entry); err == nil {
				numbers = append(numbers, number)
			}
		}
	}
}

// readOfThreads reads a file of each of some threads of a process.
func readOfThreads(pid int, ids []int, name string) ([]Fields, error) {
	if len(ids) == 1 {
		text, err := ReadFields(pid, "task/"+strconv.Itoa(ids[0])+"/"+name)
		return []Fields{text}, err
	}
	dir, err := OpenDir(pid, "task")
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.ReadEach(ids, "/"+name)
}

// ThreadStatuses reads the status files of some threads of a process.
func ThreadStatuses(pid int, ids []int) ([]Fields, error) { return readOfThreads(pid, ids, "status") }

// ThreadStats reads the stat files that have only a thread's own counts, and so do not walk all the threads.
func ThreadStats(pid int, ids []int) (stats []Stat, err error) {
	texts, err := readOfThreads(pid, ids, "stat")
	if err != nil {
		return nil, err
	}
	for _, text := range texts {
		stats = append(stats, ParseStat(strings.TrimPrefix(string(text), "\n")))
	}
	return stats, nil
}

// ThreadChildren lists the processes that some threads of a process have forked or adopted.
func ThreadChildren(pid int, ids []int) (children []int, err error) {
	texts, err := readOfThreads(pid, ids, "children")
	for _, text := range texts {
		children = append(children, integers(string(text))...)
	}
	return children, err
}
