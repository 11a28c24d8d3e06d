package task

import "golang.org/x/sys/unix"

// LimitsMappings reports that the process has a limit on the size of what it maps.
func (p *Process) LimitsMappings() bool {
	return p.limits[unix.RLIMIT_AS].Cur != unix.RLIM_INFINITY || p.limits[unix.RLIMIT_DATA].Cur != unix.RLIM_INFINITY
}
