package microvm

import (
	"os"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/microvm/control"
	"deltabox/golib/microvm/guestdir"
	"deltabox/golib/sys/hostenv"
)

const (
	minMemoryMiB, defaultMemoryMiB, maxMemoryMiB = 256, 2048, 1 << 22
	maxCPUs                                      = 32
	defaultPatienceSeconds                       = 30
)

func setting(name string, fallback, lowest, highest int64) (int64, error) {
	text := hostenv.Get(name)
	if text == "" {
		return fallback, nil
	}
	value, err := strconv.ParseInt(text, 10, 64)
	if err != nil || value < lowest || value > highest {
		return 0, fault.New(fault.InvalidArgument, "%s must be a whole number from %d to %d, not %q", name, lowest, highest, text)
	}
	return value, nil
}

// shapeFor leaves room beside a sandbox's limit for its checkpoints and the guest's kernel.
func shapeFor(base string, limits driver.Limits) (shape control.Shape, err error) {
	if shape.Base = base; !guestdir.IsBase(base) {
		return shape, fault.New(fault.InvalidArgument, "%q is not the name of a microVM's base", base)
	}
	if limits.Disk > control.DiskBytes {
		return shape, fault.New(fault.HostUnsupported, "a microVM's disk has %d GiB, which is less than the limit", control.DiskBytes>>30)
	}
	needed := min(max(defaultMemoryMiB, 2*(limits.Memory>>20)+512), maxMemoryMiB)
	if shape.MemoryMiB, err = setting("DELTABOX_VM_MEMORY_MIB", needed, minMemoryMiB, maxMemoryMiB); err != nil {
		return shape, err
	}
	shape.CPUs, err = setting("DELTABOX_VM_CPUS", min(int64(runtime.NumCPU()), max(limits.CPUs, 2), maxCPUs), 1, maxCPUs)
	return shape, err
}

// describe checks what a machine needs of the host.
func (v *Backend) describe(shape control.Shape) (spec control.Machine, err error) {
	if spec.Firecracker, spec.Jailer, err = control.FindPrograms(); err != nil {
		return spec, err
	}
	seconds, err := setting("DELTABOX_VM_TIMEOUT", defaultPatienceSeconds, 1, 1<<20)
	if err != nil {
		return spec, err
	}
	guest, err := guestdir.Of(v.store)
	if err == nil {
		err = guest.CheckKernel()
	}
	if err != nil {
		return spec, err
	}
	if _, err := os.Stat(guest.Base(shape.Base)); err != nil {
		return spec, fault.New(fault.HostUnsupported, "the microVM's base is missing (%w): copy it there, or build it with `deltabox guest`", err)
	}
	spec.Shape, spec.Guest, spec.Patience = shape, string(guest), time.Duration(seconds)*time.Second
	return spec, nil
}

// cannotStart adds the commonest causes, which Firecracker gives only as errors of its own calls.
func cannotStart(spec control.Machine, cause error) error {
	if flat := fault.From(cause); flat.Code == fault.Cancelled || flat.Code == fault.LimitExceeded {
		return cause
	}
	devices := []string{"/dev/kvm"}
	if spec.From.Depth > 1 {
		devices = append(devices, "/dev/userfaultfd")
	}
	for _, device := range devices {
		if err := unix.Access(device, unix.R_OK|unix.W_OK); err != nil {
			return fault.New(fault.HostUnsupported, "no microVM can start here: this user cannot open %s (%w), and %v", device, err, cause)
		}
	}
	return fault.New(fault.HostUnsupported, "no microVM can start here: %v", cause)
}
