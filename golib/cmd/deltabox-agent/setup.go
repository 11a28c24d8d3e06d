package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"deltabox/golib/microvm/guestdir"
	"deltabox/golib/oci"
	"deltabox/golib/sys/ids"
)

const (
	helperPath = guestdir.OwnDir + "/deltabox-helper"
	diskPath   = guestdir.OwnDir + "/disk"
	storePath  = diskPath + "/store"
	cgroupPath = "/sys/fs/cgroup/deltabox"
)

func setUp() error {
	for _, step := range []func() error{enterBase, showImage, delegateCgroup, raiseLoopback, raiseFileLimit} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func mount(source, target, kind string, flags uintptr, options string) error {
	err := os.MkdirAll(target, 0o755)
	if err == nil {
		err = unix.Mount(source, target, kind, flags, options)
	}
	if err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

// enterBase makes the base the root. The initial one cannot be pivoted away from, as each sandbox must.
func enterBase() error {
	const base = "/base"
	err := errors.Join(mount("dev", "/dev", "devtmpfs", 0, ""), mount("/dev/vda", base, "ext4", unix.MS_RDONLY, ""))
	if err != nil {
		return err
	}
	helper, err := os.ReadFile("/deltabox-helper")
	return errors.Join(err,
		mount("dev", base+"/dev", "devtmpfs", 0, ""),
		mount("devpts", base+"/dev/pts", "devpts", 0, "ptmxmode=666"),
		mount("proc", base+"/proc", "proc", 0, ""),
		mount("sys", base+"/sys", "sysfs", 0, ""),
		mount("cgroup", base+"/sys/fs/cgroup", "cgroup2", 0, ""),
		mount("own", base+guestdir.OwnDir, "tmpfs", 0, "mode=755"),
		mount("/dev/vdb", base+diskPath, "xfs", 0, ""),
		os.WriteFile(base+helperPath, helper, 0o755), os.Remove("/deltabox-helper"),
		os.Chdir(base), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), os.Chdir("/"),
	)
}

// showImage puts a base's container image where the store would have unpacked it.
func showImage() error {
	record, err := os.ReadFile(path.Join(guestdir.ImageDir, oci.DescriptionFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var image oci.Description
	if err := errors.Join(err, json.Unmarshal(record, &image)); err != nil {
		return err
	}
	return mount(guestdir.ImageDir, path.Join(storePath, oci.DirName, oci.UnpackedDir, image.ID+"-"+ids.RootsTag()), "", unix.MS_BIND, "")
}

func delegateCgroup() error {
	return errors.Join(
		os.WriteFile(path.Dir(cgroupPath)+"/cgroup.subtree_control", []byte("+memory +pids"), 0),
		os.Mkdir(cgroupPath, 0o755),
		os.WriteFile(cgroupPath+"/cgroup.procs", []byte("0"), 0),
	)
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

func raiseFileLimit() error {
	const files = 1 << 16
	return unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: files, Max: 8 * files})
}
