package ptrace

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

const legacyAreaSize = 512

// Bytes views a value, laid out as the kernel's structure is, as bytes.
func Bytes[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

// ReadMemory fills a buffer from the task's readable memory.
func (t *Task) ReadMemory(address int, buffer []byte) error {
	return t.transfer(unix.ProcessVMReadv, address, buffer)
}

// WriteMemory writes to the task's writable memory.
func (t *Task) WriteMemory(address int, data []byte) error {
	return t.transfer(unix.ProcessVMWritev, address, data)
}

// transfer moves buffers that lie one after another in the task.
func (t *Task) transfer(call func(int, []unix.Iovec, []unix.RemoteIovec, uint) (int, error), address int, buffers ...[]byte) error {
	local, size := make([]unix.Iovec, len(buffers)), 0
	for i, buffer := range buffers {
		local[i], size = unix.Iovec{Base: unsafe.SliceData(buffer), Len: uint64(len(buffer))}, size+len(buffer)
	}
	if size == 0 {
		return nil
	}
	n, err := call(t.ID, local, []unix.RemoteIovec{{Base: uintptr(address), Len: size}}, 0)
	if err == nil && n < size {
		err = unix.EFAULT
	}
	if errno, failed := err.(unix.Errno); failed { //nolint:errorlint // straight from the system call
		return fmt.Errorf("reach memory at %#x of task %d: %w", address, t.ID, requestError(errno))
	}
	return nil
}

// ExtendedState gives the task's XSAVE area: the floating-point and vector registers.
func (t *Task) ExtendedState() ([]byte, error) {
	var area [16 << 10]byte
	size, err := t.registerSet(unix.PTRACE_GETREGSET, area[:])
	return slices.Clone(area[:size]), err
}

// SetExtendedState sets the task's XSAVE area.
func (t *Task) SetExtendedState(area []byte) error {
	_, err := t.registerSet(unix.PTRACE_SETREGSET, area)
	return err
}

// HasComponent reports whether a component of an XSAVE area is in another state than its initial one.
func HasComponent(area []byte, component int) bool {
	return len(area) >= legacyAreaSize+8 && binary.LittleEndian.Uint64(area[legacyAreaSize:])>>component&1 != 0
}

// LoadComponent has the task itself load one component of an XSAVE area. Its process must have the stub.
func (t *Task) LoadComponent(area []byte, component int) error {
	code, err := t.Do("map a page of code", unix.SYS_MMAP, 0, pageSize, unix.PROT_READ|unix.PROT_EXEC, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS, -1, 0)
	if err != nil {
		return err
	}
	// It ends in the stub, with an empty batch: the workload's seccomp filters let the trap through only from there.
	instructions := []byte{0x48, 0x0f, 0xae, 0x2f, 0xff, 0xe1} // xrstor64 (%rdi); jmp *%rcx
	endOfTable := -1
	registers := t.stubRegisters(code)
	registers.Rax, registers.Rdx, registers.Rdi = 1<<component, 0, DataAddress
	registers.Rcx, registers.Rbx = batchEntry, uint64(DataAddress+len(area))
	if err := errors.Join(t.writeCode(code, instructions), t.WriteMemory(DataAddress, slices.Concat(area, Bytes(&endOfTable)))); err != nil {
		return err
	}
	if err := t.divert(&registers); err != nil {
		return err
	}
	if err := t.proceed(unix.PTRACE_CONT, 0); err != nil {
		return err
	}
	if err := t.awaitEvent(unix.PTRACE_CONT, unix.PTRACE_EVENT_SECCOMP, unix.PTRACE_EVENT_SECCOMP); err != nil {
		return err
	}
	_, err = t.Do("unmap a page of code", unix.SYS_MUNMAP, code, pageSize)
	return err
}

func (t *Task) registerSet(operation int, area []byte) (int, error) {
	vector := unix.Iovec{Base: &area[0], Len: uint64(len(area))}
	err := t.pointerRequest(operation, unix.NT_X86_XSTATE, unsafe.Pointer(&vector))
	if errors.Is(err, unix.ENODEV) {
		// A kernel that does without XSAVE, as one nested in an emulator may, has only the area's legacy part.
		vector.Len = min(vector.Len, legacyAreaSize)
		err = t.pointerRequest(operation, unix.NT_PRFPREG, unsafe.Pointer(&vector))
	}
	if err != nil {
		return 0, fmt.Errorf("vector registers of task %d: %w", t.ID, err)
	}
	return int(vector.Len), nil
}

// Rseq is a thread's registration for restartable sequences.
type Rseq struct {
	Address   uint64 `stored:"Address"`
	Size      uint32 `stored:"Size"`
	Signature uint32 `stored:"Signature"`
	Flags     uint32 `stored:"Flags"`
	_         uint32 `stored:"4"`
}

// Rseq gives the task's registration. Its address is zero if it has none.
func (t *Task) Rseq() (Rseq, error) {
	var rseq Rseq
	err := t.pointerRequest(unix.PTRACE_GET_RSEQ_CONFIGURATION, int(unsafe.Sizeof(rseq)), unsafe.Pointer(&rseq))
	return rseq, err
}

// SignalInfo is a siginfo_t.
type SignalInfo struct {
	Signal int32     `stored:"Signal"`
	Rest   [124]byte `stored:"Rest"`
}

// PendingSignals lists the signals queued for the thread or, if shared, for its process.
func (t *Task) PendingSignals(shared bool) ([]SignalInfo, error) {
	var all []SignalInfo
	var chunk [8]SignalInfo
	query := struct {
		offset       uint64
		flags, count uint32
	}{count: uint32(len(chunk))}
	if shared {
		query.flags = unix.PTRACE_PEEKSIGINFO_SHARED
	}
	for {
		query.offset = uint64(len(all))
		n, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_PEEKSIGINFO, uintptr(t.ID),
			uintptr(unsafe.Pointer(&query)), uintptr(unsafe.Pointer(&chunk)), 0, 0)
		runtime.KeepAlive(&query)
		if errno != 0 {
			return nil, requestError(errno)
		}
		all = append(all, chunk[:n]...)
		if int(n) < len(chunk) {
			return all, nil
		}
	}
}
