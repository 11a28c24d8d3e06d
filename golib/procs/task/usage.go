package task

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ptrace"
)

// CPU is time spent on a processor.
type CPU struct {
	User   time.Duration `stored:"User"`
	System time.Duration `stored:"System"`
}

// Plus gives the sum.
func (c CPU) Plus(other CPU) CPU { return CPU{c.User + other.User, c.System + other.System} }

// Usage is what the kernel has counted for a process since it was born or rebuilt.
type Usage struct {
	Process, Children CPU
	Threads           []CPU // in the order of Live.Tasks
}

// Usage gives it as of Capture. It is not stored.
func (p *Process) Usage() Usage { return p.usage }

// askUsage adds a getrusage(2), which is finer than the ticks of /proc.
func askUsage(b *ptrace.Batch, who int, into *CPU) (collect func()) {
	at := b.Reserve(int(unsafe.Sizeof(unix.Rusage{})))
	b.Call("read the CPU time", unix.SYS_GETRUSAGE, who, at)
	return func() {
		usage := ptrace.Get[unix.Rusage](b, at)
		*into = CPU{time.Duration(usage.Utime.Nano()), time.Duration(usage.Stime.Nano())}
	}
}
