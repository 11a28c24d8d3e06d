package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/hostenv"
)

// Variable names the environment variable that gives the directory of a cgroup to use.
const Variable = "DELTABOX_CGROUP"

// ErrNamed marks the failure of a cgroup that the user asked for, where going on without one would be wrong.
var ErrNamed = errors.New(Variable + " names a cgroup that cannot be used")

func isNamed() bool { return hostenv.Get(Variable) != "" }

func blame(err error, named bool) error {
	if named {
		return fmt.Errorf("%w: %w", ErrNamed, err)
	}
	return err
}

func find(program int) (string, error) {
	if isNamed() {
		return findNamed(hostenv.Get(Variable))
	}
	path, err := locate(program)
	if err != nil {
		return "", err
	}
	if filepath.Base(path) == programLeaf {
		path = filepath.Dir(path)
	}
	if err := checkUsable(path); err != nil {
		return "", err
	}
	return path, checkDelegated(path, program)
}

func findNamed(path string) (string, error) {
	if !filepath.IsAbs(path) {
		return "", fmt.Errorf("%s is not an absolute path", path)
	}
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", err
	}
	return path, checkUsable(path)
}

func checkUsable(path string) error {
	var filesystem unix.Statfs_t
	if err := unix.Statfs(path, &filesystem); err != nil {
		return fmt.Errorf("look at %s: %w", path, err)
	}
	if filesystem.Type != unix.CGROUP2_SUPER_MAGIC {
		return fmt.Errorf("%s is not on a cgroup v2 file system", path)
	}
	// Only the machine's root lacks this file. The root of a cgroup namespace has it.
	switch kind, err := at(path).words("cgroup.type"); {
	case errors.Is(err, unix.ENOENT):
		return fmt.Errorf("%s is the root cgroup, which is never delegated", path)
	case err != nil:
		return err
	case !slices.Equal(kind, []string{"domain"}):
		return fmt.Errorf("the cgroup %s is of the type %q, which cannot limit memory", path, strings.Join(kind, " "))
	}
	offered, err := at(path).words("cgroup.controllers")
	if err != nil {
		return err
	}
	for _, needed := range []string{"memory", "pids"} {
		if !slices.Contains(offered, needed) {
			return fmt.Errorf("the cgroup %s does not offer the %s controller", path, needed)
		}
	}
	for _, name := range []string{".", "cgroup.procs", "cgroup.subtree_control"} {
		if err := unix.Access(filepath.Join(path, name), unix.W_OK); err != nil {
			return fmt.Errorf("%s is not writable: %w", filepath.Join(path, name), err)
		}
	}
	if unix.Access(filepath.Join(path, "memory.swap.max"), unix.F_OK) != nil && hasSwap() {
		return errors.New("this machine has swap that cgroups do not count; boot it with swapaccount=1")
	}
	return checkReachable(path)
}

func hasSwap() bool {
	var machine unix.Sysinfo_t
	return unix.Sysinfo(&machine) == nil && machine.Totalswap > 0
}

// checkReachable applies the kernel's rule for a move: the mover must be able to write to the nearest cgroup
// that holds both ends. Sandboxes are born where the caller is.
func checkReachable(path string) error {
	own, err := locate(os.Getpid())
	if err != nil {
		return err
	}
	common := path
	for !within(own, common) {
		common = filepath.Dir(common)
	}
	// There is no such file if the two paths go through different mounts, and then only a move can tell.
	if err := unix.Access(filepath.Join(common, "cgroup.procs"), unix.W_OK); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("moving a process from %s to %s needs write access to %s/cgroup.procs: %w", own, path, common, err)
	}
	return nil
}

// checkDelegated tells whether a cgroup is the program's to rearrange. Being able to write does not show that:
// root can write to all of them, and a desktop's user owns the cgroup of each terminal, with its shell.
func checkDelegated(path string, program int) error {
	for _, mark := range []string{"user.delegate", "trusted.delegate"} {
		var value [1]byte
		if size, err := unix.Getxattr(path, mark, value[:]); err == nil && size == 1 && value[0] == '1' {
			return nil
		}
	}
	var status unix.Stat_t
	if err := unix.Stat(path, &status); err != nil {
		return fmt.Errorf("look at %s: %w", path, err)
	}
	if status.Uid == 0 || int(status.Uid) != os.Geteuid() {
		return fmt.Errorf("the cgroup %s is not delegated", path)
	}
	members, err := at(path).words("cgroup.procs")
	if err != nil {
		return err
	}
	for _, member := range members {
		if pid, _ := strconv.Atoi(member); isStranger(pid, program) {
			return fmt.Errorf("the cgroup %s is not delegated, and holds process %d of another program", path, pid)
		}
	}
	return nil
}
