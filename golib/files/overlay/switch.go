package overlay

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/hostenv"
)

// DriverVariable, set to "overlay", keeps DeltaFS from being used. docs/kernel.md has its ioctls.
const DriverVariable = "DELTABOX_FILES_DRIVER"

const (
	generationRequest = 0x80084f80 // OVL_IOC_GENERATION
	switchRequest     = 0x40184f81 // OVL_IOC_SWITCH
)

// switchArguments is struct ovl_switch_args.
type switchArguments struct {
	flags, lowerCount uint32
	upper, work       int32
	lowers            *int32
}

// Probe mounts a directory. If the kernel has DeltaFS, the later overlays are switchable.
func (m *Mounter) Probe(lower string) error {
	o, err := m.Mount([]string{lower})
	if err != nil {
		return err
	}
	defer o.Release()
	// Asking for the mount option instead would log an error in every other kernel.
	if _, err := unix.IoctlGetInt(o.Root, generationRequest); !errors.Is(err, unix.EOPNOTSUPP) || hostenv.Get(DriverVariable) == "overlay" {
		return nil
	}
	m.Switchable = true
	if o, err := m.Mount([]string{lower}); err == nil {
		o.Release()
	} else {
		m.Switchable = false // the store's file system lacks something that it needs
	}
	return nil
}

// Flush writes what shared mappings have changed to the upper directory. DeltaFS caches their pages itself.
func (o *Overlay) Flush() error {
	if !o.mounter.Switchable {
		return nil
	}
	return fsops.PathError("write back", "the mapped files", unix.Syncfs(o.Root))
}

// Switch replaces the lowers of a switchable overlay whose upper directory has been sealed. Open files follow.
func (o *Overlay) Switch(lowers []string) error {
	run := o.mounter.run
	var fds []int32
	for _, name := range append([]string{o.work()}, lowers...) {
		fd, err := unix.Openat(run, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return fsops.PathError("open the layer", name, err)
		}
		defer fsops.Close(fd)
		fds = append(fds, int32(fd))
	}
	initial, err := o.takeOnAttributes(lowers[0])
	if err != nil {
		return err
	}
	arguments := switchArguments{lowerCount: uint32(len(lowers)), upper: int32(o.Upper), work: fds[0], lowers: &fds[1]}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	pinner.Pin(arguments.lowers)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(o.Root), switchRequest, uintptr(unsafe.Pointer(&arguments))); errno != 0 {
		return fmt.Errorf("switch an overlay's layers: %w", errno)
	}
	o.initial = initial
	return nil
}
