package procsd

import (
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/identity"
	"deltabox/golib/procs/seccomp"
	"deltabox/golib/procs/tree"
	"deltabox/golib/sys/procfs"
)

// A task has only one tracer. So the helper cannot stop a process that gdb or strace has, nor move what it holds.

func isDebugged(task int) bool {
	status, _ := procfs.ReadFields(task, "status")
	return tree.HasDebugger(status)
}

// movableFiles gives the outdated files that can move to their copies now. The others wait for a later pause.
func (g *generation) movableFiles(paused *tree.Paused) (files []identity.Outdated) {
	all := append(g.unmoved, g.mounts.Tree().TakeOutdated()...)
	g.unmoved = nil
	for _, outdated := range all {
		if debuggedHoldFile(paused, outdated.File) {
			g.unmoved = append(g.unmoved, outdated)
		} else {
			files = append(files, outdated)
		}
	}
	return files
}

func debuggedHoldFile(paused *tree.Paused, file identity.File) bool {
	return slices.ContainsFunc(paused.Debugged, func(pid int) bool {
		dir := procfs.Path(pid, "")
		return hasOpen(unix.AT_FDCWD, dir, file) || mapsShared(unix.AT_FDCWD, dir, file)
	})
}

// debuggedAreUnder reports whether one has a directory of a tree open, or works in one. A request's operand does not count.
func debuggedAreUnder(paused *tree.Paused, top string, request *seccomp.Request) bool {
	for _, pid := range paused.Debugged {
		names := []string{"cwd"}
		isCaller := unix.Access(procfs.Path(pid, "task/"+strconv.Itoa(int(request.Task))), unix.F_OK) == nil
		fds, _ := procfs.Numbers(pid, "fd")
		for _, fd := range fds {
			if !isCaller || fd != int(int32(request.Args[0])) {
				names = append(names, "fd/"+strconv.Itoa(fd))
			}
		}
		for _, name := range names {
			var stat unix.Stat_t
			link, _ := procfs.Link(pid, name)
			if strings.HasPrefix(link+"/", top+"/") && unix.Stat(procfs.Path(pid, name), &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
				return true
			}
		}
	}
	return false
}
