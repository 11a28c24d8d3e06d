package cgroup

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// unescape undoes what mountinfo does to a path.
var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace

// locate gives the directory of a process's v2 cgroup.
func locate(pid int) (string, error) {
	memberships, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	if err != nil {
		return "", err
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return "", err
	}
	return directoryOf(string(memberships), string(mounts))
}

func directoryOf(memberships, mounts string) (string, error) {
	_, name, found := strings.Cut("\n"+memberships, "\n0::")
	if !found {
		return "", errors.New("this machine does not use cgroup v2")
	}
	name, _, _ = strings.Cut(name, "\n")
	for line := range strings.Lines(mounts) {
		// A cgroup outside the reader's cgroup namespace is named from "/..".
		if fields := strings.Fields(line); strings.Contains(line, " - cgroup2 ") && !within(name, "/..") {
			if root := unescape(fields[3]); within(name, root) {
				return filepath.Join(unescape(fields[4]), strings.TrimPrefix(name, root)), nil
			}
		}
	}
	return "", fmt.Errorf("no cgroup v2 mount shows the program's cgroup, %s", name)
}

func within(path, directory string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(directory, "/")+"/")
}

// isStranger reports whether a process lives and is neither the program nor a descendant of it.
// One of another PID namespace is listed as zero.
func isStranger(pid, program int) bool {
	for ancestor := pid; ancestor != program; {
		if ancestor == 0 {
			return true
		}
		parent, err := parentOf(ancestor)
		if err != nil {
			_, err = parentOf(pid)
			return err == nil
		}
		ancestor = parent
	}
	return false
}

func parentOf(pid int) (parent int, err error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, err
	}
	var state string
	_, err = fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent)
	return parent, err
}
