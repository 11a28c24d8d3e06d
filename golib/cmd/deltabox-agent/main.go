// Command deltabox-agent is the init of a microVM: it mounts the disks, and serves sandboxes over vsock.
package main

import (
	"encoding/binary"
	"fmt"
	"os"
	"unsafe"

	"github.com/mdlayher/vsock"
	"golang.org/x/sys/unix"

	"deltabox/golib/engine/backend"
	"deltabox/golib/microvm/agent"
	"deltabox/golib/microvm/protocol"
	"deltabox/golib/store"
)

func main() {
	if os.Getpid() != 1 {
		fmt.Fprintln(os.Stderr, `deltabox-agent is the init of a microVM. Sandbox(isolation="microvm") starts one.`)
		os.Exit(2)
	}
	fmt.Fprintln(os.Stderr, "deltabox-agent:", run())
	// The kernel's panic at the end of init would push that line off the console.
	_ = unix.IoctlSetInt(int(os.Stderr.Fd()), unix.TCSBRK, 1)
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
}

func run() error {
	os.Clearenv() // the kernel sets HOME to /, and a home is hidden from sandboxes
	if err := setUp(); err != nil {
		return err
	}
	listener, err := vsock.Listen(protocol.Port, nil)
	if err != nil {
		return err
	}
	if err := os.Setenv("DELTABOX_CGROUP", cgroupPath); err != nil {
		return err
	}
	return agent.Serve(listener, agent.Options{
		OpenBackend: func() (backend.Backend, error) { return store.OpenNative(storePath, helperPath) },
		Staging:     diskPath,
		Reseed:      reseed,
		SetClock: func(nanoseconds int64) error {
			now := unix.NsecToTimespec(nanoseconds)
			return unix.ClockSettime(unix.CLOCK_REALTIME, &now)
		},
	})
}

// reseed has taken effect when it returns. VMGenID does the same for a restored machine, but by an interrupt that may come later.
func reseed(entropy []byte) error {
	random, err := os.Open("/dev/urandom")
	if err != nil {
		return err
	}
	defer random.Close()
	// This is struct rand_pool_info.
	pool := binary.NativeEndian.AppendUint32(nil, uint32(8*len(entropy)))
	pool = append(binary.NativeEndian.AppendUint32(pool, uint32(len(entropy))), entropy...)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, random.Fd(), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&pool[0]))); errno != 0 {
		return fmt.Errorf("add entropy: %w", errno)
	}
	return unix.IoctlSetInt(int(random.Fd()), unix.RNDRESEEDCRNG, 0)
}
