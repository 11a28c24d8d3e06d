package ptrace

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"deltabox/golib/helper/procfs"
)

// The stub is a page of code and a data area, at the same place in every process. It lies below
// where linkers put programs (0x200000 and up) and above any usual vm.mmap_min_addr.
const (
	CodeAddress = 0x20000
	DataAddress = CodeAddress + pageSize
	DataEnd     = 0x1c0000

	// TrapCall is no system call. The sandbox's seccomp filter answers it with a ptrace stop, which
	// unlike a breakpoint raises no signal and so leaves the workload's handlers and masks alone.
	TrapCall = 0xdb00
	// ReportFD is where init writes how its children ended.
	ReportFD = 3

	pageSize     = 4096
	stubPartSize = 256
	batchEntry   = CodeAddress + stubPartSize // the first part is room for ELF headers
	reaperEntry  = batchEntry + stubPartSize
)

// ErrStubTaken means that the workload uses the stub's addresses for something else.
var ErrStubTaken = fmt.Errorf("memory mapped at %#x-%#x, which DeltaBox reserves", CodeAddress, DataEnd)

var syscallInstruction = []byte{0x0f, 0x05}

func stubSources() (batch, reaper *[stubPartSize]byte)

// stubImage is the code page. It is also a whole program, the blank, whose address space is the stub alone.
var stubImage = sync.OnceValue(func() []byte {
	const headerSize, segmentSize = 64, 56
	segments := []elf.Prog64{
		{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: CodeAddress, Filesz: pageSize, Memsz: pageSize, Align: pageSize},
		{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_W), Vaddr: DataAddress, Memsz: DataEnd - DataAddress, Align: pageSize},
		{Type: uint32(elf.PT_GNU_STACK), Flags: uint32(elf.PF_R | elf.PF_W)},
	}
	header := elf.Header64{
		Ident: [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
		Type:  uint16(elf.ET_EXEC), Machine: uint16(elf.EM_X86_64), Version: uint32(elf.EV_CURRENT),
		Entry: batchEntry, Phoff: headerSize, Ehsize: headerSize, Phentsize: segmentSize, Phnum: uint16(len(segments)),
	}
	image := make([]byte, pageSize)
	_, _ = binary.Encode(image, binary.LittleEndian, header)
	_, _ = binary.Encode(image[headerSize:], binary.LittleEndian, segments)
	batch, reaper := stubSources()
	copy(image[batchEntry-CodeAddress:], batch[:])
	copy(image[reaperEntry-CodeAddress:], reaper[:])
	return image
})

// stubSyscall is the address of a syscall instruction in the stub.
func stubSyscall() int {
	return batchEntry + bytes.Index(stubImage()[batchEntry-CodeAddress:], syscallInstruction)
}

// blank is the sealed memfd that holds stubImage.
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
	_, err = unix.Write(fd, stubImage())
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

// InStub reports whether a mapping overlaps the stub's addresses.
func InStub(m procfs.Mapping) bool { return m.Start < DataEnd && m.End > CodeAddress }

// EnsureStub makes the task's process able to run batches. maps are its present mappings.
//
// Anchors run this code with capabilities, in memory that the workload could change a moment ago.
// So a stub that is already there is checked, and everything else in the sandbox must be stopped.
func (t *Task) EnsureStub(maps []procfs.Mapping) error {
	var found []procfs.Mapping
	for _, m := range maps {
		if InStub(m) {
			found = append(found, m)
		}
	}
	if len(found) == 0 {
		return t.plantStub(maps)
	}
	code := make([]byte, pageSize)
	if len(found) != 2 ||
		!isStubPart(found[0], CodeAddress, DataAddress, unix.PROT_READ|unix.PROT_EXEC) ||
		!isStubPart(found[1], DataAddress, DataEnd, unix.PROT_READ|unix.PROT_WRITE) ||
		t.ReadMemory(CodeAddress, code) != nil || !bytes.Equal(code, stubImage()) {
		return ErrStubTaken
	}
	return nil
}

func isStubPart(m procfs.Mapping, start, end, prot int) bool {
	private := !m.Shared && (m.Inode == 0 || m.Device == blank.device && m.Inode == blank.inode)
	return private && m.Start == start && m.End == end && m.Prot&prot == prot
}

func (t *Task) plantStub(maps []procfs.Mapping) error {
	instruction, err := t.findSyscall(maps)
	if err != nil {
		return err
	}
	if err := t.mapAt(instruction, DataAddress, DataEnd, unix.PROT_WRITE, unix.MAP_FIXED_NOREPLACE); err != nil {
		return err
	}
	if err := t.mapAt(instruction, CodeAddress, DataAddress, unix.PROT_EXEC, unix.MAP_FIXED_NOREPLACE); err != nil {
		return err
	}
	memory, err := procfs.Open(t.ID, "mem", unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer unix.Close(memory)
	if _, err := unix.Pwrite(memory, stubImage(), CodeAddress); err != nil {
		return fmt.Errorf("write the stub: %w", err)
	}
	return nil
}

// mapAt maps readable anonymous memory with a lone call, which needs no table.
func (t *Task) mapAt(instruction, start, end, prot, flags int) error {
	flags |= unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE
	result, err := t.callAt(instruction, unix.SYS_MMAP, start, end-start, unix.PROT_READ|prot, flags, -1, 0)
	if err == nil && result != start {
		return fmt.Errorf("map the stub: %w", unix.Errno(-result))
	}
	return err
}

// RenewStubData replaces the stub's data area with a new mapping.
func (t *Task) RenewStubData() error {
	return t.mapAt(stubSyscall(), DataAddress, DataEnd, unix.PROT_WRITE, unix.MAP_FIXED)
}

// findSyscall looks in the vDSO, whose fallbacks make real system calls.
func (t *Task) findSyscall(maps []procfs.Mapping) (int, error) {
	for _, m := range maps {
		if m.Path != "[vdso]" {
			continue
		}
		code := make([]byte, m.Size())
		if err := t.ReadMemory(m.Start, code); err != nil {
			return 0, err
		}
		if offset := bytes.Index(code, syscallInstruction); offset >= 0 {
			return m.Start + offset, nil
		}
	}
	return 0, errors.New("the process has no vDSO")
}

// BecomeInit lets a task with the blank's memory go, as a sandbox's init.
func (t *Task) BecomeInit() error {
	childEnded := uint64(1) << (unix.SIGCHLD - 1)
	if err := t.WriteMemory(DataAddress, Bytes(&childEnded)); err != nil {
		return err
	}
	registers := t.stubRegisters(reaperEntry)
	registers.Rbx = DataAddress
	// Blocked signals would queue up for ever. Init ignores those that it leaves unblocked.
	return t.ResumeAs(&registers, childEnded)
}

// The kernel will not give a process another program while the old one is mapped, and a blank's code
// page is its program. These three steps, in order, replace that page with an anonymous copy.

// MapStubCopy adds the call that maps room for the copy.
func (b *Batch) MapStubCopy() {
	b.Call("map the stub", unix.SYS_MMAP, DataEnd, pageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_FIXED_NOREPLACE, -1, 0)
}

// WriteStubCopy fills that room.
func (t *Task) WriteStubCopy() error { return t.WriteMemory(DataEnd, stubImage()) }

// UseStubCopy adds the calls that move the copy over the code that is running.
func (b *Batch) UseStubCopy() {
	b.Call("protect the stub", unix.SYS_MPROTECT, DataEnd, pageSize, unix.PROT_READ|unix.PROT_EXEC)
	b.Call("replace the stub", unix.SYS_MREMAP, DataEnd, pageSize, pageSize, unix.MREMAP_MAYMOVE|unix.MREMAP_FIXED, CodeAddress)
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
