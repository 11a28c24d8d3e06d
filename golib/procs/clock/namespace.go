package clock

import (
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// own is the helper's offsets from the machine's clocks. The kernel counts all offsets from those: they do not nest.
var own = sync.OnceValues(func() (Offsets, error) { return fromMachine(unix.Getpid()) })

// Check says why the kernel has no time namespaces.
func Check() error {
	if _, err := own(); err != nil {
		return fmt.Errorf("time namespaces, which need CONFIG_TIME_NS, are missing: %w", err)
	}
	return nil
}

func fromMachine(pid int) (Offsets, error) {
	text, err := procfs.Read(pid, "timens_offsets")
	if err != nil {
		return Offsets{}, err
	}
	return parse(text)
}

func parse(text string) (Offsets, error) {
	var name string // a number, in early kernels
	var monotonic, boot unix.Timespec
	if _, err := fmt.Sscan(text, &name, &monotonic.Sec, &monotonic.Nsec, &name, &boot.Sec, &boot.Nsec); err != nil {
		return Offsets{}, fmt.Errorf("read the clocks' offsets %q: %w", text, err)
	}
	return Offsets{time.Duration(monotonic.Nano()), time.Duration(boot.Nano())}, nil
}

func (o Offsets) text() string {
	monotonic, boot := unix.NsecToTimespec(int64(o.Monotonic)), unix.NsecToTimespec(int64(o.Boot))
	return fmt.Sprintf("%d %d %d\n%d %d %d\n", unix.CLOCK_MONOTONIC, monotonic.Sec, monotonic.Nsec, unix.CLOCK_BOOTTIME, boot.Sec, boot.Nsec)
}

// OffsetsOf gives those of a process.
func OffsetsOf(pid int) (Offsets, error) {
	helper, err := own()
	if err != nil {
		return Offsets{}, err
	}
	theirs, err := fromMachine(pid)
	return Offsets{theirs.Monotonic - helper.Monotonic, theirs.Boot - helper.Boot}, err
}

// Start moves an init that has no children yet into a new time namespace.
func (o Offsets) Start(init *ptrace.Task) error {
	helper, err := own()
	if err != nil {
		return err
	}
	const offsets, namespace = 0, 1 // its lowest free descriptors
	text := Offsets{o.Monotonic + helper.Monotonic, o.Boot + helper.Boot}.text()
	var b ptrace.Batch
	b.Call("make a time namespace", unix.SYS_UNSHARE, unix.CLONE_NEWTIME)
	b.Call("open the clocks' offsets", unix.SYS_OPEN, b.String("/proc/1/timens_offsets"), unix.O_WRONLY)
	b.Call("set the clocks", unix.SYS_WRITE, offsets, b.String(text), len(text))
	// Only its children would be in it, and before Linux 6.2 none of them could share its memory.
	b.Call("open the time namespace", unix.SYS_OPEN, b.String("/proc/1/ns/time_for_children"), unix.O_RDONLY)
	b.Call("enter the time namespace", unix.SYS_SETNS, namespace, unix.CLONE_NEWTIME)
	b.Call("close descriptors", unix.SYS_CLOSE_RANGE, offsets, namespace)
	return init.Run(&b)
}
