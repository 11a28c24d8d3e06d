// Package seccomp is the filter that every process of a sandbox runs under. It shuts what namespaces
// do not confine and what a checkpoint could not see, and sends a few calls to the helper.
package seccomp

import (
	"fmt"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ids"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/sys/userfault"
)

// forbidden calls reach past the sandbox's namespaces.
var forbidden = []uint32{
	unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_KEYCTL, unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN,
	unix.SYS_SYSLOG, unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_FANOTIFY_INIT,
}

// absent calls make state that no checkpoint could read. Programs do without them on older kernels.
var absent = []uint32{
	unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER, unix.SYS_IO_SETUP,
	unix.SYS_LANDLOCK_CREATE_RULESET, unix.SYS_PKEY_ALLOC, unix.SYS_MODIFY_LDT,
	unix.SYS_SET_THREAD_AREA, unix.SYS_MSEAL, unix.SYS_MEMFD_SECRET, unix.SYS_MAP_SHADOW_STACK,
	unix.SYS_REMAP_FILE_PAGES,
}

// families are the sockets that a network namespace confines.
var families = []uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK}

const (
	allow  = unix.SECCOMP_RET_ALLOW
	notify = unix.SECCOMP_RET_USER_NOTIF

	guardInstall = 102 // MADV_GUARD_INSTALL
	x32Bit       = 0x40000000
)

func fail(errno unix.Errno) uint32 { return unix.SECCOMP_RET_ERRNO | uint32(errno) }

func filter() program {
	var p program
	// The 32-bit ABIs number their calls differently.
	p.load(fieldArch)
	p.unless(unix.AUDIT_ARCH_X86_64, fail(unix.ENOSYS))
	p.load(fieldNumber)
	p.when(ptrace.TrapCall, unix.SECCOMP_RET_TRACE)
	p.branch(unix.BPF_JGE, x32Bit, program{returning(fail(unix.ENOSYS))})
	p.ownerRules()
	p.shimRules()
	for _, number := range forbidden {
		p.when(number, fail(unix.EPERM))
	}
	for _, number := range absent {
		p.when(number, fail(unix.ENOSYS))
	}
	p.when(unix.SYS_USERFAULTFD, notify) // it is absent too, for all but CRIU
	p.branch(unix.BPF_JEQ, unix.SYS_SOCKET, socketRule())
	p.branch(unix.BPF_JEQ, unix.SYS_SOCKETPAIR, socketRule())
	p.branch(unix.BPF_JEQ, unix.SYS_MADVISE, adviceRule(2))
	p.branch(unix.BPF_JEQ, unix.SYS_PROCESS_MADVISE, adviceRule(3))
	p.branch(unix.BPF_JEQ, unix.SYS_SECCOMP, filterRule(unix.SECCOMP_SET_MODE_FILTER))
	p.branch(unix.BPF_JEQ, unix.SYS_PRCTL, prctlRule())
	p.branch(unix.BPF_JEQ, unix.SYS_SCHED_SETAFFINITY, affinityRule())
	p.idRules()
	return append(p, returning(allow))
}

func socketRule() (p program) {
	// Multipath TCP cannot be recorded. Go listens with it by default, and falls back to TCP.
	p.load(argument(2))
	p.when(unix.IPPROTO_MPTCP, fail(unix.EPROTONOSUPPORT))
	p.load(argument(0))
	for _, family := range families {
		p.when(family, allow)
	}
	return append(p, returning(fail(unix.EAFNOSUPPORT)))
}

// affinityRule lets the helper keep a process on its sandbox's processors.
func affinityRule() (p program) {
	p.allowStub()
	return append(p, returning(notify))
}

// flagAdvice is the advice that sets or clears a flag of a mapping, beside that which makes a fork drop or zero it.
var flagAdvice = []uint32{
	unix.MADV_NORMAL, unix.MADV_RANDOM, unix.MADV_SEQUENTIAL, unix.MADV_DOFORK, unix.MADV_KEEPONFORK, unix.MADV_MERGEABLE,
	unix.MADV_UNMERGEABLE, unix.MADV_HUGEPAGE, unix.MADV_NOHUGEPAGE, unix.MADV_DONTDUMP, unix.MADV_DODUMP,
}

// adviceRule tells the helper of advice that only smaps would show, so that checkpoints are spared reading that.
func adviceRule(index uint32) (p program) {
	p.allowStub()
	p.load(argument(index))
	p.when(unix.MADV_DONTFORK, notify)
	p.when(unix.MADV_WIPEONFORK, notify)
	if userfault.CanTrack() {
		p.whenAny(flagAdvice, program{returning(notify)})
	}
	p.when(guardInstall, fail(unix.EINVAL))
	return append(p, returning(allow))
}

// Advice gives the address below which a request's advice lies, and whether it makes a fork drop memory or zero it.
func (r *Request) Advice() (end int, changesForks bool) {
	const highest = 1 << 47
	end, advice := int(min(r.Args[0], highest)+min(r.Args[1], highest)), uint32(r.Args[2])
	if r.Number == unix.SYS_PROCESS_MADVISE {
		end, advice = highest, uint32(r.Args[3])
	}
	return end, advice == unix.MADV_DONTFORK || advice == unix.MADV_WIPEONFORK
}

// prctlRule also shuts two modes of a thread that no checkpoint keeps, as a kernel without them would.
func prctlRule() (p program) {
	p.load(argument(0))
	p.when(unix.PR_SET_SYSCALL_USER_DISPATCH, fail(unix.EINVAL))
	p.when(unix.PR_SET_TSC, fail(unix.EINVAL))
	return append(p, filterRule(unix.PR_SET_SECCOMP)...)
}

// filterRule shows the helper each filter that the workload adds: only real root could read it back later.
func filterRule(operation uint32) (p program) {
	p.allowStub()
	p.load(argument(0))
	p.when(operation, notify)
	return append(p, returning(allow))
}

// Confine installs the filter in a blank task, which can run batches from then on, and gives its listener.
func Confine(task *ptrace.Task) (listener int, err error) {
	var b ptrace.Batch
	header := filter().put(&b)
	if err := task.WriteMemory(ptrace.DataAddress, b.Bytes(ptrace.DataAddress, b.Reserve(0)-ptrace.DataAddress)); err != nil {
		return -1, err
	}
	// With real users, set-ID programs need no_new_privs unset. The task's capabilities let it do without.
	result := 0
	if !ids.Many() {
		result, err = task.Interrupted(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	}
	if err == nil && result == 0 {
		// Without SPEC_ALLOW, kernels before 5.16 slow every filtered process down.
		const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW
		result, err = task.Interrupted(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, header)
	}
	if err == nil && result < 0 {
		err = unix.Errno(-result)
	}
	if err != nil {
		return -1, fmt.Errorf("install the seccomp filter: %w", err)
	}
	return task.Take(result)
}
