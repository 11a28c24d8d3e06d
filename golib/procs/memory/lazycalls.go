package memory

import (
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

const (
	// largestNewMapping is too small for the shelter to decide where the kernel puts one.
	largestNewMapping = 16 << 30
	// mostMappingCalls leaves room for Land under the kernel's limit on mappings.
	mostMappingCalls = 4096
)

// harmlessCalls do the same whatever lies behind a process's pages, and say nothing of its size or its tracer.
var harmlessCalls = setOf(
	unix.SYS_GETPID, unix.SYS_GETPPID, unix.SYS_GETTID, unix.SYS_GETPGID, unix.SYS_GETPGRP, unix.SYS_GETSID, unix.SYS_GETUID,
	unix.SYS_GETEUID, unix.SYS_GETGID, unix.SYS_GETEGID, unix.SYS_GETGROUPS, unix.SYS_UNAME, unix.SYS_GETRANDOM, unix.SYS_UMASK,
	unix.SYS_SCHED_YIELD, unix.SYS_SCHED_GETAFFINITY, unix.SYS_GETCPU, unix.SYS_WAIT4, unix.SYS_WAITID,

	unix.SYS_CLOCK_GETTIME, unix.SYS_CLOCK_GETRES, unix.SYS_GETTIMEOFDAY, unix.SYS_TIME, unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP,
	unix.SYS_ALARM, unix.SYS_SETITIMER, unix.SYS_GETITIMER, unix.SYS_TIMERFD_SETTIME, unix.SYS_TIMERFD_GETTIME,
	unix.SYS_RT_SIGACTION, unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN, unix.SYS_SIGALTSTACK, unix.SYS_PAUSE,

	unix.SYS_RESTART_SYSCALL, unix.SYS_FUTEX, unix.SYS_POLL, unix.SYS_PPOLL, unix.SYS_SELECT, unix.SYS_PSELECT6,
	unix.SYS_EPOLL_CREATE1, unix.SYS_EPOLL_CTL, unix.SYS_EPOLL_WAIT, unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2,

	unix.SYS_OPEN, unix.SYS_OPENAT, unix.SYS_CLOSE, unix.SYS_DUP, unix.SYS_DUP2, unix.SYS_DUP3, unix.SYS_FCNTL, unix.SYS_FLOCK,
	unix.SYS_PIPE, unix.SYS_PIPE2, unix.SYS_EVENTFD2, unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_FTRUNCATE, unix.SYS_FADVISE64,
	unix.SYS_STAT, unix.SYS_LSTAT, unix.SYS_FSTAT, unix.SYS_NEWFSTATAT, unix.SYS_STATX, unix.SYS_STATFS, unix.SYS_FSTATFS,
	unix.SYS_ACCESS, unix.SYS_FACCESSAT, unix.SYS_FACCESSAT2, unix.SYS_READLINK, unix.SYS_READLINKAT, unix.SYS_GETCWD,
	unix.SYS_CHDIR, unix.SYS_FCHDIR, unix.SYS_MKDIR, unix.SYS_MKDIRAT, unix.SYS_RMDIR, unix.SYS_UNLINK, unix.SYS_UNLINKAT,
	unix.SYS_RENAME, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_CHMOD, unix.SYS_FCHMOD, unix.SYS_FCHMODAT, unix.SYS_UTIMENSAT,

	unix.SYS_SOCKET, unix.SYS_SOCKETPAIR, unix.SYS_BIND, unix.SYS_LISTEN, unix.SYS_ACCEPT, unix.SYS_ACCEPT4, unix.SYS_CONNECT,
	unix.SYS_SHUTDOWN, unix.SYS_GETSOCKNAME, unix.SYS_GETPEERNAME, unix.SYS_GETSOCKOPT, unix.SYS_SETSOCKOPT,
	unix.SYS_SENDTO, unix.SYS_RECVFROM, unix.SYS_SENDMSG, unix.SYS_RECVMSG,
)

// descriptorCalls are harmless too, unless their first argument is a file of /proc.
var descriptorCalls = setOf(
	unix.SYS_READ, unix.SYS_PREAD64, unix.SYS_READV, unix.SYS_PREADV, unix.SYS_WRITE, unix.SYS_PWRITE64, unix.SYS_WRITEV,
	unix.SYS_PWRITEV, unix.SYS_LSEEK, unix.SYS_GETDENTS64, unix.SYS_IOCTL,
)

func setOf(numbers ...int) map[int]bool {
	set := map[int]bool{}
	for _, number := range numbers {
		set[number] = true
	}
	return set
}

// Allows reports whether a call may be made before Land. A nil Lazy answers for the other processes of the sandbox.
func (l *Lazy) Allows(call *ptrace.Entry) bool {
	args := &call.Args
	switch call.Number {
	case unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MPROTECT, unix.SYS_MADVISE:
		return l.allowsChange(args[0], args[1], call.Number == unix.SYS_MMAP && args[0] == 0 && args[3]&unix.MAP_FIXED == 0)
	case unix.SYS_MREMAP:
		return args[3]&^unix.MREMAP_MAYMOVE == 0 && l.allowsChange(args[0], args[1], false) && l.allowsChange(0, args[2], true)
	case unix.SYS_BRK:
		return l == nil || args[0] == 0 || args[0] >= l.stored.space.bounds.brk && args[0]-l.stored.space.bounds.brk < largestNewMapping
	}
	if descriptorCalls[call.Number] {
		var stat unix.Statfs_t
		return unix.Statfs(procfs.Path(call.Task, "fd/"+strconv.Itoa(int(int32(args[0])))), &stat) == nil && stat.Type != unix.PROC_SUPER_MAGIC
	}
	return harmlessCalls[call.Number]
}

// allowsChange is for a call that changes the mappings of a range, or of one that the kernel will choose.
func (l *Lazy) allowsChange(start, size int, anywhere bool) bool {
	if size <= 0 || size > largestNewMapping || !anywhere && (start < shelterEnd || start > userEnd) {
		return false
	}
	if l == nil {
		return true
	}
	if l.mappingCalls++; anywhere || l.mappingCalls > mostMappingCalls {
		return l.mappingCalls <= mostMappingCalls
	}
	changed := Range{start, start + size}
	return !changed.overlaps(l.shelter) &&
		!slices.ContainsFunc(l.regions, func(r lazyRegion) bool { return changed.overlaps(Range{r.Start, r.End}) }) &&
		!slices.ContainsFunc(l.stored.space.vdso, func(m procfs.Mapping) bool { return changed.overlaps(Range{m.Start, m.End}) })
}
