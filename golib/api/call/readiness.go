package call

import (
	"encoding/binary"
	"fmt"

	"golang.org/x/sys/unix"
)

// readiness is a level-triggered flag on an eventfd, which is made only if somebody asks for it.
type readiness struct {
	fd           int
	open, raised bool
}

// share gives a duplicate, so that an event loop never watches a number that we have closed.
func (r *readiness) share() (int, error) {
	if !r.open {
		fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
		if err != nil {
			return -1, fmt.Errorf("making a call's descriptor: %w", err)
		}
		*r = readiness{fd: fd, open: true}
	}
	fd, err := unix.FcntlInt(uintptr(r.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("making a call's descriptor: %w", err)
	}
	return fd, nil
}

func (r *readiness) set(raised bool) {
	if !r.open || r.raised == raised {
		return
	}
	r.raised = raised
	// Neither can fail: the count is only ever 0 or 1.
	count := binary.NativeEndian.AppendUint64(nil, 1)
	if raised {
		_, _ = unix.Write(r.fd, count)
	} else {
		_, _ = unix.Read(r.fd, count)
	}
}

func (r *readiness) close() {
	if r.open {
		_ = unix.Close(r.fd)
		r.open = false
	}
}
