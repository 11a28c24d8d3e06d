package task

import (
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ptrace"
)

// continueTransfer handles a blocking call that the stop has ended with a short count. A program may
// take that for the whole: Python with -u drops the rest. It reports whether the call will go on.
func continueTransfer(t, leader *ptrace.Task, number int) bool {
	r := &t.Registers
	waitsForAll := number == unix.SYS_WRITE ||
		number == unix.SYS_SENDTO && r.R10&unix.MSG_DONTWAIT == 0 ||
		number == unix.SYS_RECVFROM && r.R10&(unix.MSG_DONTWAIT|unix.MSG_PEEK|unix.MSG_WAITALL) == unix.MSG_WAITALL
	return waitsForAll && r.Rax < r.Rdx && isBlockingStream(leader, int(r.Rdi)) && t.NeedStub() == nil && t.ContinueTransfer() == nil
}

func isBlockingStream(leader *ptrace.Task, fd int) bool {
	local, err := leader.Take(fd)
	if err != nil {
		return false
	}
	defer unix.Close(local)
	var stat unix.Stat_t
	flags, err := unix.FcntlInt(uintptr(local), unix.F_GETFL, 0)
	if err != nil || flags&unix.O_NONBLOCK != 0 || unix.Fstat(local, &stat) != nil {
		return false
	}
	kind, _ := unix.GetsockoptInt(local, unix.SOL_SOCKET, unix.SO_TYPE)
	return kind == unix.SOCK_STREAM || stat.Mode&unix.S_IFMT == unix.S_IFIFO || stat.Mode&unix.S_IFMT == unix.S_IFCHR
}

// socketTimeouts is the option that bounds each call on a socket. With it set, any stop gives EINTR.
var socketTimeouts = map[int]int{
	unix.SYS_ACCEPT: unix.SO_RCVTIMEO, unix.SYS_ACCEPT4: unix.SO_RCVTIMEO,
	unix.SYS_READ: unix.SO_RCVTIMEO, unix.SYS_READV: unix.SO_RCVTIMEO,
	unix.SYS_RECVFROM: unix.SO_RCVTIMEO, unix.SYS_RECVMSG: unix.SO_RCVTIMEO, unix.SYS_RECVMMSG: unix.SO_RCVTIMEO,
	unix.SYS_CONNECT: unix.SO_SNDTIMEO, unix.SYS_WRITE: unix.SO_SNDTIMEO, unix.SYS_WRITEV: unix.SO_SNDTIMEO,
	unix.SYS_SENDTO: unix.SO_SNDTIMEO, unix.SYS_SENDMSG: unix.SO_SNDTIMEO, unix.SYS_SENDMMSG: unix.SO_SNDTIMEO,
}

func socketTimeout(leader *ptrace.Task, fd, option int) (timeout time.Duration, timed bool) {
	local, err := leader.Take(fd)
	if err != nil {
		return 0, false
	}
	defer unix.Close(local)
	value, err := unix.GetsockoptTimeval(local, unix.SOL_SOCKET, option)
	if err != nil {
		return 0, false
	}
	return time.Duration(value.Nano()), value.Nano() > 0
}
