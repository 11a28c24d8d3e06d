package ptrace

import (
	"errors"
	"fmt"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
)

// blank is the sealed memfd that holds stubPage.
var blank struct {
	device, inode uint64
}

// NewBlankProgram gives a descriptor of the blank program. Call it once.
func NewBlankProgram() (int, error) {
	const flags = unix.MFD_CLOEXEC | unix.MFD_ALLOW_SEALING
	fd, err := unix.MemfdCreate("deltabox", flags|unix.MFD_EXEC)
	if errors.Is(err, unix.EINVAL) { // before Linux 6.3
		fd, err = unix.MemfdCreate("deltabox", flags)
	}
	if err != nil {
		return -1, fmt.Errorf("make an executable memfd: %w", err)
	}
	var stat unix.Stat_t
	_, err = unix.Write(fd, stubPage())
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_WRITE|unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err = errors.Join(err, unix.Fstat(fd, &stat)); err != nil {
		unix.Close(fd)
		return -1, fmt.Errorf("write the blank program: %w", err)
	}
	blank.device, blank.inode = stat.Dev, stat.Ino
	return fd, nil
}

// StartBlank starts the blank program as a stopped child of the calling thread, in a session and namespaces of its own.
func StartBlank(program int, namespaces uintptr) (int, error) {
	pid, err := syscall.ForkExec(procfs.Path(unix.Getpid(), "fd/"+strconv.Itoa(program)), []string{"deltabox-init"},
		&syscall.ProcAttr{Dir: "/", Sys: &syscall.SysProcAttr{Ptrace: true, Setsid: true, Cloneflags: namespaces}})
	if err != nil {
		return 0, fmt.Errorf("start the blank program: %w", err)
	}
	// PTRACE_TRACEME stops it after its exec. Hand that over to a stop that any thread can seize.
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Wait4(pid, nil, unix.WALL, nil)
	}
	if err == nil {
		err = request(unix.PTRACE_DETACH, pid, 0, int(unix.SIGSTOP))
	}
	for err == nil || errors.Is(err, unix.EINTR) {
		if _, err = unix.Wait4(pid, nil, unix.WUNTRACED, nil); err == nil {
			return pid, nil
		}
	}
	return 0, fmt.Errorf("stop the blank program: %w", err)
}

// The kernel will not give a process another program while the old one is mapped, and a blank's code
// page is its program. These three steps, in order, replace that page with an anonymous copy.

// MapStubCopy adds the call that maps room for the copy.
func (b *Batch) MapStubCopy() {
	b.Call("map the stub", unix.SYS_MMAP, DataEnd, pageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_FIXED_NOREPLACE, -1, 0)
}

// WriteStubCopy fills that room.
func (t *Task) WriteStubCopy() error { return t.WriteMemory(DataEnd, stubPage()) }

// UseStubCopy adds the calls that move the copy over the code that is running.
func (b *Batch) UseStubCopy() {
	b.Call("protect the stub", unix.SYS_MPROTECT, DataEnd, pageSize, unix.PROT_READ|unix.PROT_EXEC)
	b.Call("replace the stub", unix.SYS_MREMAP, DataEnd, pageSize, pageSize, unix.MREMAP_MAYMOVE|unix.MREMAP_FIXED, CodeAddress)
}

// BecomeInit lets a task with the blank's memory go, as a sandbox's init.
func (t *Task) BecomeInit() error {
	childEnded := uint64(1) << (unix.SIGCHLD - 1)
	if err := t.WriteMemory(DataAddress, Bytes(&childEnded)); err != nil {
		return err
	}
	t.leave()
	registers := t.stubRegisters(reaperEntry)
	registers.Rbx = DataAddress
	// Blocked signals would queue up for ever. Init ignores those that it leaves unblocked.
	return t.ResumeAs(&registers, childEnded)
}
