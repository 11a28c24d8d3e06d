// Package kernelfs makes the parts of a sandbox's tree that are the same in every view: /dev, /proc and /sys.
package kernelfs

import (
	"errors"
	"fmt"
	"path"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/shim"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/mountfd"
	"deltabox/golib/sys/threads"
	"deltabox/golib/sys/undo"
)

// Names are the directories of the root that this package mounts on.
var Names = [...]string{"dev", "proc", "sys"}

// OldRoot is a directory in Set.CoveredDir, for pivot_root to put an old root on.
const OldRoot = "old"

// EmptyNamespace is a mount namespace with empty directories and /dev. Each sandbox's starts as a copy of it.
type EmptyNamespace struct {
	FD   int
	root int // its root, through a mount that can write
}

// NewEmptyNamespace makes the namespace.
func NewEmptyNamespace() (*EmptyNamespace, error) {
	empty := &EmptyNamespace{FD: -1, root: -1}
	if err := threads.Once(empty.build); err != nil {
		empty.Close()
		return nil, err
	}
	return empty, nil
}

func (n *EmptyNamespace) build() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("make a mount namespace: %w", err)
	}
	var err error
	if n.FD, err = unix.Open("/proc/thread-self/ns/mnt", unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
		return fmt.Errorf("open a mount namespace: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	root, err := mountfd.New("tmpfs", mountfd.Inert, "mode", "755", "size", "64k")
	if err != nil {
		return err
	}
	defer fsops.Close(root)
	if err := mountfd.Move(root, unix.AT_FDCWD, "/"); err != nil {
		return err
	}
	if n.root, err = mountfd.Bind(root, ""); err != nil {
		return err
	}
	if err := errors.Join(n.AddDir("dev/shm"), n.AddDir("proc"), n.AddDir("sys"), buildDev(root)); err != nil {
		return err
	}
	// Devices work on a read-only mount, and chmod then cannot reach the host's.
	if err := errors.Join(mountfd.SetReadOnly(root, unix.AT_RECURSIVE), unix.Fchdir(root)); err != nil {
		return fmt.Errorf("make a root read-only: %w", err)
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("pivot_root: %w", err)
	}
	return fsops.PathError("unmount", "the host's root", unix.Unmount(".", unix.MNT_DETACH))
}

func buildDev(root int) error {
	dev, err := mountfd.New("tmpfs", mountfd.Inert, "mode", "755", "size", "64k")
	if err != nil {
		return err
	}
	defer fsops.Close(dev)
	err = errors.Join(
		mountfd.Move(dev, root, "dev"),
		unix.Mkdirat(dev, "pts", 0o755), unix.Mkdirat(dev, "pts/"+OldRoot, 0o700),
		unix.Mkdirat(dev, "shm", 0o755), unix.Mkdirat(dev, "mqueue", 0o755),
		unix.Mknodat(dev, shim.Name, unix.S_IFREG, 0),
		unix.Symlinkat("pts/ptmx", dev, "ptmx"),
		unix.Symlinkat("/proc/self/fd", dev, "fd"),
		unix.Symlinkat("/proc/self/fd/0", dev, "stdin"),
		unix.Symlinkat("/proc/self/fd/1", dev, "stdout"),
		unix.Symlinkat("/proc/self/fd/2", dev, "stderr"),
	)
	if err != nil {
		return fmt.Errorf("make /dev: %w", err)
	}
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		if err := unix.Mknodat(dev, name, unix.S_IFREG|0o666, 0); err != nil {
			return fsops.PathError("create", "/dev/"+name, err)
		}
		if err := bindReadOnly(unix.AT_FDCWD, "/dev/"+name, dev, name); err != nil {
			return err
		}
	}
	return nil
}

func bindReadOnly(from int, source string, to int, target string) error {
	mount, err := mountfd.BindReadOnly(from, source, unix.MOUNT_ATTR_NOSUID)
	if err != nil {
		return err
	}
	defer fsops.Close(mount)
	return mountfd.Move(mount, to, target)
}

// AddDir makes an empty directory, by its relative path, in the namespace's root and every copy of it.
func (n *EmptyNamespace) AddDir(name string) error {
	if parent := path.Dir(name); parent != "." {
		if err := n.AddDir(parent); err != nil {
			return err
		}
	}
	if err := unix.Mkdirat(n.root, name, 0o755); !errors.Is(err, unix.EEXIST) {
		return fsops.PathError("mkdir", name, err)
	}
	return nil
}

// Close drops the namespace.
func (n *EmptyNamespace) Close() { fsops.Close(n.FD, n.root) }

// Set is one generation's mounts.
type Set struct {
	Mounts [len(Names)]int // negative for a /sys that this host does not allow
	// CoveredDir is the /dev/pts that lies, out of the sandbox's sight, under its devpts mount.
	CoveredDir int
	// FirstRoot is the namespace's first root, and Root the empty one that now lies on it and has the mounts.
	// The caller closes these two.
	FirstRoot, Root int
}

// Namespaces are the descriptors that a Set is made for.
type Namespaces struct{ Mount, Net, IPC, ProcContext int }

// NewSet adds /proc, /sys and the rest of /dev to a copy of the empty namespace.
// hostRoot says that the host's root is mapped, so that a sandbox's capabilities pass the modes of the kernel's own files.
func NewSet(namespaces Namespaces, hostRoot bool) (*Set, error) {
	set := &Set{Mounts: [...]int{-1, -1, -1}, CoveredDir: -1, FirstRoot: -1, Root: -1}
	if err := threads.Once(func() error { return set.build(namespaces, hostRoot) }); err != nil {
		set.Close()
		fsops.Close(set.FirstRoot, set.Root)
		return nil, err
	}
	return set, nil
}

func (s *Set) build(namespaces Namespaces, hostRoot bool) (err error) {
	dev, proc, sys := &s.Mounts[0], &s.Mounts[1], &s.Mounts[2]
	var closing undo.Stack
	defer closing.Run()

	// These are made from the helper's mount namespace, which shows the kernel a whole /proc and /sys.
	if *proc, err = mountfd.Finish(namespaces.ProcContext, "proc", mountfd.Inert); err != nil {
		return err
	}
	if unix.Setns(namespaces.Net, unix.CLONE_NEWNET) == nil {
		*sys, _ = mountfd.New("sysfs", mountfd.Inert|unix.MOUNT_ATTR_RDONLY)
	}
	queues := -1
	if unix.Setns(namespaces.IPC, unix.CLONE_NEWIPC) == nil {
		queues, _ = mountfd.New("mqueue", mountfd.Inert|unix.MOUNT_ATTR_RDONLY)
		closing.Add(func() { fsops.Close(queues) })
	}
	terminals, err := mountfd.New("devpts", unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC, "ptmxmode", "666", "mode", "620")
	if err != nil {
		return err
	}
	closing.Add(func() { fsops.Close(terminals) })

	if err := unix.Setns(namespaces.Mount, unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("enter a mount namespace: %w", err)
	}
	if *dev, err = fsops.OpenBeneath(unix.AT_FDCWD, "dev", unix.O_PATH); err != nil {
		return err
	}
	if err := s.stackRoot(*dev); err != nil {
		return err
	}
	if s.CoveredDir, err = fsops.OpenBeneath(*dev, "pts", unix.O_PATH); err != nil {
		return err
	}
	for target, mount := range map[string]int{"dev/pts": terminals, "dev/mqueue": queues, "proc": *proc, "sys": *sys} {
		if mount < 0 {
			continue
		}
		if err := mountfd.Move(mount, unix.AT_FDCWD, target); err != nil {
			return err
		}
	}
	return s.restrict(hostRoot)
}

// stackRoot makes a root that can be moved, which a namespace's first cannot, and goes there.
func (s *Set) stackRoot(dev int) (err error) {
	if s.FirstRoot, err = fsops.OpenBeneath(unix.AT_FDCWD, ".", unix.O_PATH); err != nil {
		return err
	}
	if s.Root, err = mountfd.Bind(s.FirstRoot, ""); err != nil {
		return err
	}
	if err := mountfd.Move(s.Root, s.FirstRoot, ""); err != nil {
		return err
	}
	return errors.Join(mountfd.Move(dev, s.Root, "dev"), unix.Fchdir(s.Root))
}

func (s *Set) restrict(hostRoot bool) error {
	// Even without privilege, /proc/sys changes namespaces in ways that no rollback undoes.
	readOnly, masked := []string{"proc/sys"}, []string{"proc/keys"}
	if hostRoot {
		readOnly = append(readOnly, "proc/sysrq-trigger", "proc/irq", "proc/bus", "proc/fs", "proc/driver", "proc/dynamic_debug")
		masked = append(masked, "proc/acpi", "proc/asound", "proc/scsi", "proc/kcore", "proc/kpagecgroup",
			"proc/kpagecount", "proc/kpageflags", "proc/latency_stats", "proc/sched_debug", "proc/slabinfo",
			"proc/timer_list", "proc/vmallocinfo", "sys/firmware", "sys/devices/virtual/powercap", "sys/devices/virtual/dmi")
	}
	for _, name := range readOnly {
		if err := bindReadOnly(unix.AT_FDCWD, name, unix.AT_FDCWD, name); err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	for _, name := range masked {
		stat, err := fsops.Stat(unix.AT_FDCWD, name)
		if err != nil {
			continue
		}
		blank := "dev/null"
		if fsops.IsDir(&stat) {
			blank = "dev/shm" // still empty, and read-only
		}
		if err := unix.Mount(blank, name, "", unix.MS_BIND, ""); err != nil {
			return fsops.PathError("mask", "/"+name, err)
		}
	}
	return nil
}

// Close gives up the descriptors. The mounts last as long as their namespace.
func (s *Set) Close() {
	fsops.Close(s.Mounts[:]...)
	fsops.Close(s.CoveredDir)
}
