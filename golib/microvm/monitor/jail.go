package monitor

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	firecracker "github.com/firecracker-microvm/firecracker-go-sdk"
	"golang.org/x/sys/unix"

	"deltabox/golib/microvm/control"
	"deltabox/golib/sys/fsops"
)

// Each jailed machine is a user of its own, from a range that follows that of root's sandboxes.
const firstUser, users = 0x7100_0000, 0x0e00_0000

// jail is the working directory of Firecracker and of the monitor, and Firecracker's root if there is a jailer.
// All names are relative to it, so that they fit a socket's address, and are the same in a restored machine.
type jail struct {
	machine control.Machine
	user    int // zero without a jailer
	mounts  []string
	console console
}

func enterJail(machine control.Machine) (*jail, error) {
	j, dir := &jail{machine: machine}, machine.Dir
	if machine.Jailer != "" {
		j.user = firstUser + rand.IntN(users)
		dir = filepath.Join(dir, filepath.Base(machine.Firecracker), "vm", "root")
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return j, os.Chdir(dir)
}

// show lets Firecracker read a file that machines share.
func (j *jail) show(source, name string) error {
	if j.user == 0 {
		return os.Symlink(source, name)
	}
	if err := os.WriteFile(name, nil, 0o600); err != nil {
		return err
	}
	err := unix.Mount(source, name, "", unix.MS_BIND, "")
	if err == nil {
		j.mounts = append(j.mounts, name)
		err = unix.MountSetattr(unix.AT_FDCWD, name, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	}
	return fsops.PathError("mount", source, err)
}

func (j *jail) unmount() {
	for _, name := range j.mounts {
		_ = unix.Unmount(name, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
}

// give makes a file Firecracker's own.
func (j *jail) give(name string) error {
	if j.user == 0 {
		return nil
	}
	return os.Lchown(name, j.user, j.user)
}

// take links a file that Firecracker has written to a path outside, where no machine can write to it.
func (j *jail) take(name, path string) error {
	if err := os.Link(name, path); err != nil {
		return err
	}
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return errors.Join(err, fmt.Errorf("Firecracker's %s is not a file", name)) //nolint:staticcheck // a name
	}
	return os.Chmod(path, 0o644)
}

// command ends when the monitor does. The jailer's change of user clears the signal for that, and then it is
// the end of the monitor's PID namespace that does it.
func (j *jail) command(ctx context.Context) *exec.Cmd {
	command := firecracker.VMCommandBuilder{}.WithBin(j.machine.Firecracker).WithSocketPath(apiName).Build(ctx)
	if j.user != 0 {
		const noNode = -1 // the builder would else make a cgroup
		command = firecracker.NewJailerCommandBuilder().WithBin(j.machine.Jailer).WithExecFile(j.machine.Firecracker).
			WithID("vm").WithUID(j.user).WithGID(j.user).WithNumaNode(noNode).WithChrootBaseDir(j.machine.Dir).
			WithFirecrackerArgs("--api-sock", apiName).Build(ctx)
	}
	command.Env, command.Stdout, command.Stderr = []string{}, &j.console, &j.console
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return command
}

// copyDisk shares blocks where the file system can, and keeps holes.
func copyDisk(from *os.File, path string) error {
	if hole, _ := from.Seek(0, unix.SEEK_HOLE); hole == control.DiskBytes {
		return fmt.Errorf("the file system of %s shows no holes, so a copy would take %d GiB", from.Name(), hole>>30)
	}
	to, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = fsops.CopyData(int(from.Fd()), int(to.Fd()), control.DiskBytes)
	return fsops.PathError("copy the disk to", path, errors.Join(err, to.Close()))
}
