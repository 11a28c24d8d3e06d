package roster

import (
	"cmp"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/api"
	"deltabox/golib/sys/child"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/procfs"
)

// An owner is described from the asker's own /proc, so nothing is shown that ps(1) would not show.

// listenerOf gives the program at the other end.
func listenerOf(conn *net.UnixConn) (api.Program, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return api.Program{}, err
	}
	var peer *unix.Ucred
	closed := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err = cmp.Or(closed, err); err != nil {
		return api.Program{}, err
	}
	owner, _ := describe(int(peer.Pid), peer.Uid)
	return owner, nil
}

// holderOf gives the program that has locked a run directory. It needs no help from that program.
func holderOf(dir int) (_ api.Program, lives bool) {
	locked, _ := fsops.Stat(dir, "")
	store, _ := fsops.Stat(dir, "..") // root's run directories have another owner
	locks, _ := os.ReadFile("/proc/locks")
	for line := range strings.Lines(string(locks)) {
		// Such as "1: FLOCK ADVISORY WRITE 1234 fe:01:5678 0 EOF". On btrfs that device is not the one that stat gives.
		if fields := strings.Fields(line); len(fields) > 5 && fields[1] == "FLOCK" && fields[3] == "WRITE" &&
			strings.HasSuffix(fields[5], ":"+strconv.FormatUint(locked.Ino, 10)) {
			if pid, _ := strconv.Atoi(fields[4]); hasOpen(pid, locked) {
				return describe(pid, store.Uid)
			}
		}
	}
	return api.Program{UID: store.Uid}, true
}

func hasOpen(pid int, file unix.Stat_t) bool {
	fds, _ := procfs.Numbers(pid, "fd")
	return slices.ContainsFunc(fds, func(fd int) bool {
		var open unix.Stat_t
		return unix.Stat(procfs.Path(pid, "fd/"+strconv.Itoa(fd)), &open) == nil && open.Dev == file.Dev && open.Ino == file.Ino
	})
}

// describe takes DeltaBox's private programs for the one that they work for. uid serves if that cannot be seen.
func describe(pid int, uid uint32) (_ api.Program, lives bool) {
	args, _ := procfs.Arguments(pid)
	if len(args) == 0 {
		return api.Program{PID: max(pid, 0), UID: uid}, pid == 0
	}
	status, _ := procfs.ReadFields(pid, "status")
	switch filepath.Base(args[0]) {
	case "deltabox-helper":
		pidfd, _ := procfs.ReadFields(pid, "fdinfo/"+strconv.Itoa(child.HostFD))
		host, _ := strconv.Atoi(pidfd.Text("Pid")) // -1 once it has ended
		return describe(host, uid)
	case "deltabox-image":
		return describe(int(status.Number("PPid", 10)), uid)
	}
	if ids := status.Integers("Uid"); len(ids) > 1 {
		uid = uint32(ids[1]) // the effective one
	}
	return api.Program{PID: pid, UID: uid, Command: strings.Join(args, " ")}, true
}
