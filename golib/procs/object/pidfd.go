package object

import (
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ptrace"
)

func init() { kinds = append(kinds, kind{claims: isProcessHandle, capture: captureProcessHandle}) }

// processHandle is a pidfd.
type processHandle struct {
	pid   int `stored:"pid"` // as the sandbox sees it; negative once the process has been reaped
	flags int `stored:"flags"`
}

func isProcessHandle(d *descriptor) bool {
	return d.isAnonymous("[pidfd]") || strings.HasPrefix(d.link, "pidfd:[") && !d.pathOnly()
}

func captureProcessHandle(_ *capturer, d *descriptor) (object, error) {
	const ofThread = unix.O_EXCL // PIDFD_THREAD
	return &processHandle{pid: d.info.Inner("NSpid"), flags: d.flags & ofThread}, nil
}

func (h *processHandle) rebuild(r *rebuilder) (int, error) {
	open := func(pid int) (int, error) {
		there, err := r.scope.Init.Do("open a pidfd", unix.SYS_PIDFD_OPEN, pid, h.flags)
		if err != nil {
			return -1, err
		}
		return takeFromInit(r.scope, there)
	}
	if h.pid > 0 {
		return open(h.pid)
	}
	return r.openOfDead(2, open)
}

// openOfDead gives a descriptor of a process that has been reaped: it makes one, with the first free
// PID from pid on, and ends it once open has run.
func (r *rebuilder) openOfDead(pid int, open func(pid int) (int, error)) (int, error) {
	for ; ; pid++ {
		var b ptrace.Batch
		call := b.Clone("make a process", 0, pid)
		if err := r.scope.Init.Run(&b); errors.Is(err, unix.EEXIST) {
			continue
		} else if err != nil {
			return -1, err
		}
		fd, err := open(pid)
		b.Child(call).Kill()
		_, reaping := r.scope.Init.Do("reap a process", unix.SYS_WAIT4, pid, 0, unix.WALL, 0)
		return unlessFailed(fd, errors.Join(err, reaping))
	}
}
