package ptrace

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
)

// The stub is a page of code and a data area, at the same place in every process. It lies below
// where linkers put programs (0x200000 and up) and above any usual vm.mmap_min_addr.
const (
	CodeAddress = 0x20000
	DataAddress = CodeAddress + pageSize
	DataEnd     = 0x1c0000

	// No batch reaches the last two pages of the data. Package object tells by them whether the process has forked.
	WitnessAddress   = DataEnd - pageSize
	UntouchedAddress = WitnessAddress - pageSize

	// TrapCall is no system call. The sandbox's seccomp filter answers it with a ptrace stop, which
	// unlike a breakpoint raises no signal and so leaves the workload's handlers and masks alone.
	TrapCall = 0xdb00
	// ReportFD is where init writes how its children ended.
	ReportFD = 3

	pageSize     = 4096
	stubPartSize = 256
	batchEntry   = CodeAddress + stubPartSize // the first part is room for ELF headers
	reaperEntry  = batchEntry + stubPartSize
	restEntry    = reaperEntry + stubPartSize
)

// ErrStubTaken means that the workload uses the stub's addresses for something else.
var ErrStubTaken = fmt.Errorf("memory mapped at %#x-%#x, which DeltaBox reserves", CodeAddress, DataEnd)

var syscallInstruction = []byte{0x0f, 0x05}

func stubSources() (batch, reaper, rest *[stubPartSize]byte)

// stubPage is the code page. It is also a whole program, the blank, whose address space is the stub alone.
var stubPage = sync.OnceValue(func() []byte {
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
	contents := make([]byte, pageSize)
	_, _ = binary.Encode(contents, binary.LittleEndian, header)
	_, _ = binary.Encode(contents[headerSize:], binary.LittleEndian, segments)
	batch, reaper, rest := stubSources()
	copy(contents[batchEntry-CodeAddress:], batch[:])
	copy(contents[reaperEntry-CodeAddress:], reaper[:])
	copy(contents[restEntry-CodeAddress:], rest[:])
	return contents
})

// stubSyscall is the address of a syscall instruction in the stub.
func stubSyscall() int {
	return batchEntry + bytes.Index(stubPage()[batchEntry-CodeAddress:], syscallInstruction)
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
		return t.plantStub(maps, unix.MAP_FIXED_NOREPLACE)
	} else if isPlaceholder(found[0]) {
		return t.plantStub(maps, unix.MAP_FIXED)
	}
	code := make([]byte, pageSize)
	if len(found) != 2 ||
		!isStubPart(found[0], CodeAddress, DataAddress, unix.PROT_READ|unix.PROT_EXEC) ||
		!isStubPart(found[1], DataAddress, DataEnd, unix.PROT_READ|unix.PROT_WRITE) ||
		t.ReadMemory(CodeAddress, code) != nil || !bytes.Equal(code, stubPage()) {
		return ErrStubTaken
	}
	return nil
}

// NeedStub is EnsureStub for a caller that has not read the mappings.
func (t *Task) NeedStub() error {
	maps, err := procfs.ReadMaps(t.ID)
	if err != nil {
		return err
	}
	return t.EnsureStub(maps)
}

// isPlaceholder is true of the mapping with which the shim holds the stub's addresses from a program's start.
// Without it V8 would take them, with the rest of the first 4 GiB.
func isPlaceholder(m procfs.Mapping) bool {
	return m.Start == CodeAddress && m.End == DataEnd && m.Prot == unix.PROT_NONE && !m.Shared && m.Inode == 0
}

func isStubPart(m procfs.Mapping, start, end, prot int) bool {
	private := !m.Shared && (m.Inode == 0 || m.Device == blank.device && m.Inode == blank.inode)
	return private && m.Start == start && m.End == end && m.Prot&prot == prot
}

func (t *Task) plantStub(maps []procfs.Mapping, placing int) error {
	instruction, err := t.findSyscall(maps)
	if err != nil {
		return err
	}
	if err := t.mapAt(instruction, DataAddress, DataEnd, unix.PROT_WRITE, placing); err != nil {
		return err
	}
	if err := t.mapAt(instruction, CodeAddress, DataAddress, unix.PROT_EXEC, placing); err != nil {
		return err
	}
	return t.writeCode(CodeAddress, stubPage())
}

// writeCode writes to private memory that the task itself may not.
func (t *Task) writeCode(address int, code []byte) error {
	memory, err := procfs.Open(t.ID, "mem", unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer unix.Close(memory)
	if _, err := unix.Pwrite(memory, code, int64(address)); err != nil {
		return fmt.Errorf("write code at %#x: %w", address, err)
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

// ContinueTransfer sets up a task, stopped as a call returns a short count, to move the rest in the stub.
// The call's second and third arguments must be the buffer and its size.
func (t *Task) ContinueTransfer() error {
	const redZone, afterSyscall = 128, restEntry + 2
	r := t.Registers
	frame := struct{ moved, back uint64 }{back: r.Rip}
	if r.Rip != afterSyscall {
		r.Rsp -= redZone + 16
	} else if err := t.ReadMemory(int(r.Rsp), Bytes(&frame)); err != nil {
		return err
	}
	frame.moved += r.Rax
	if err := t.WriteMemory(int(r.Rsp), Bytes(&frame)); err != nil {
		return err
	}
	r.Rip, r.Rsi, r.Rdx = afterSyscall, r.Rsi+r.Rax, r.Rdx-r.Rax
	t.Registers = r
	return nil
}
