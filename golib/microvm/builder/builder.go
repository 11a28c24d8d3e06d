// Package builder fills a guest directory. It needs no privilege and no virtual machine.
package builder

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/microvm/control"
	"deltabox/golib/microvm/guestdir"
)

const stagedName = "staged"

// Boot is what a machine needs beside its kernel and its base.
type Boot struct {
	Initrd string // the agent and its helper
	Blank  string // an empty XFS with reflinks
}

// write makes a file that is whole or absent. Unless it is to be replaced, one that is there stays.
func write(path string, replace bool, fill func(*os.File) error) error {
	needed := func() bool { _, err := os.Stat(path); return replace || err != nil }
	if !needed() {
		return nil
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil || !needed() {
		return err
	}
	// The lock makes one name enough, so the next build takes over what a killed one left.
	staged, err := os.Create(filepath.Join(dir, stagedName))
	if err != nil {
		return err
	}
	defer os.Remove(staged.Name())
	defer staged.Close()
	if err := fill(staged); err != nil {
		return err
	}
	// A jailed Firecracker is another user. The directory keeps the rest out.
	if err := errors.Join(staged.Chmod(0o644), staged.Sync()); err != nil {
		return err
	}
	return os.Rename(staged.Name(), path)
}

// Written is the size of the file that is being made, by this program or another.
func Written(dir guestdir.Dir) int64 {
	if info, err := os.Stat(dir.Path(stagedName)); err == nil {
		return info.Size()
	}
	return 0
}

// InstallKernel copies one in.
func InstallKernel(dir guestdir.Dir, source string) error {
	data, err := os.ReadFile(source)
	if err != nil {
		return fault.New(fault.OS, "%w", err)
	}
	if file, err := elf.NewFile(bytes.NewReader(data)); err != nil || file.Machine != elf.EM_X86_64 {
		return fault.New(fault.InvalidArgument, "%s is not an uncompressed kernel for x86-64: Firecracker takes vmlinux, not bzImage", source)
	}
	return write(dir.Kernel(), true, func(file *os.File) error {
		_, err := file.Write(data)
		return err
	})
}

// Prepare makes what is missing. The initrd follows the programs beside this one, so the agent always matches the library.
func Prepare(dir guestdir.Dir) (boot Boot, err error) {
	self, err := os.Executable()
	if err != nil {
		return boot, err
	}
	programs := [][2]string{{"init", "deltabox-agent"}, {"deltabox-helper", "deltabox-helper"}}
	version := sha256.New()
	for i := range programs {
		programs[i][1] = filepath.Join(filepath.Dir(self), programs[i][1])
		info, err := os.Stat(programs[i][1])
		if err != nil {
			return boot, fault.New(fault.HostUnsupported, "%w: install DeltaBox again", err)
		}
		fmt.Fprintln(version, info.Size(), info.ModTime().UnixNano())
	}
	boot = Boot{Initrd: dir.Path(fmt.Sprintf("agent-%.8x.cpio", version.Sum(nil))), Blank: dir.Path("blank.xfs")}
	if err := write(boot.Initrd, false, func(file *os.File) error { return writeInitrd(file, programs) }); err != nil {
		return boot, err
	}
	return boot, write(boot.Blank, false, writeBlank)
}

// writeInitrd takes each program's name inside, and its path. The format is cpio's "newc".
func writeInitrd(to io.Writer, programs [][2]string) error {
	archive := bufio.NewWriter(to)
	add := func(number int, name string, data []byte) {
		const headerSize = 110
		padding := func(size int) []byte { return make([]byte, -size&3) }
		fmt.Fprint(archive, "070701")
		for _, field := range []int{number, unix.S_IFREG | 0o755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0} {
			fmt.Fprintf(archive, "%08X", field)
		}
		fmt.Fprintf(archive, "%s\x00%s%s%s", name, padding(headerSize+len(name)+1), data, padding(len(data)))
	}
	for i, program := range programs {
		data, err := os.ReadFile(program[1])
		if err != nil {
			return err
		}
		add(i+1, program[0], data)
	}
	add(0, "TRAILER!!!", nil)
	return archive.Flush()
}

func writeBlank(file *os.File) error {
	mkfs, err := exec.LookPath("mkfs.xfs")
	if err != nil {
		if mkfs, err = exec.LookPath("/sbin/mkfs.xfs"); err != nil {
			return fault.New(fault.HostUnsupported, "a microVM's disk needs mkfs.xfs: install xfsprogs")
		}
	}
	if err := file.Truncate(control.DiskBytes); err != nil {
		return err
	}
	if output, err := exec.Command(mkfs, "-q", "-m", "reflink=1", file.Name()).CombinedOutput(); err != nil {
		return fmt.Errorf("mkfs.xfs: %w: %s", err, output)
	}
	return punchZeros(file)
}

// punchZeros makes a hole of the empty log, which would else be copied for each machine.
func punchZeros(file *os.File) error {
	block, zeros := make([]byte, 64<<10), make([]byte, 64<<10)
	for offset := int64(0); ; offset += int64(len(block)) {
		next, err := file.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		} else if err != nil {
			return err
		}
		offset = next &^ int64(len(block)-1)
		if _, err := file.ReadAt(block, offset); err != nil {
			return err
		}
		if bytes.Equal(block, zeros) {
			// A failure only costs time.
			_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, int64(len(block)))
		}
	}
}
