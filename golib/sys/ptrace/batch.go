package ptrace

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
)

// Batch is a list of system calls for a task to make in one trip, and the data that they point at.
// The zero value is empty. Tasks that share memory share the stub, so they run batches one at a time, or through RunEach.
type Batch struct {
	offset  int // of its place in the stub's data
	data    []byte
	entries []entry
	names   []string
	clones  []Call

	done     int // entries that have been run
	sent     int // entries that have been written to the task
	table    int // where the last of those were written
	children map[Call]*Task
	after    func() // runs once the task's mask is set, before it starts
}

// entry is the layout that batchCode reads.
type entry struct {
	number  int
	args    [6]int
	result  int
	mayFail int
}

const (
	entrySize = int(unsafe.Sizeof(entry{}))
	notRun    = math.MinInt
	// maxEntries bounds the stub pages that one trip dirties.
	maxEntries = 1024
	maxData    = UntouchedAddress - DataAddress - (maxEntries+1)*entrySize
)

// Call identifies one call of a batch.
type Call int

// Call adds a system call. If it fails the batch ends there, with an error that begins with name.
func (b *Batch) Call(name string, number int, args ...int) Call {
	e := entry{number: number, result: notRun}
	copy(e.args[:], args)
	b.entries = append(b.entries, e)
	b.names = append(b.names, name)
	return Call(len(b.entries) - 1)
}

// Try adds a system call that may fail.
func (b *Batch) Try(number int, args ...int) Call {
	call := b.Call("", number, args...)
	b.Tolerate(call)
	return call
}

// Tolerate lets the batch go on if a call fails.
func (b *Batch) Tolerate(call Call) { b.entries[call].mayFail = 1 }

// Failure is the error of a call that has been run, or nil.
func (b *Batch) Failure(call Call) error {
	switch result := b.Result(call); {
	case result >= 0 || result <= -4096:
		return nil
	case b.entries[call].number == unix.SYS_CLONE3 && result == -int(unix.EAGAIN):
		return fault.New(fault.LimitExceeded, "%s: the host has no more processes to give (see ulimit -u and kernel.pid_max); "+
			"each checkpoint holds one until it is released: %w", b.names[call], unix.EAGAIN)
	default:
		return fmt.Errorf("%s: %w", b.names[call], unix.Errno(-result))
	}
}

// Clone adds a clone3 whose child is traced from birth, and never runs by itself. It gets the PID
// given, in the innermost namespace, unless that is zero. Batch.Child gives it.
func (b *Batch) Clone(name string, flags, pid int) Call {
	var args struct{ flags, pidfd, childTID, parentTID, exitSignal, stack, stackSize, tls, setTID, setTIDSize int }
	args.flags = flags | unix.CLONE_PTRACE
	if flags&(unix.CLONE_THREAD|unix.CLONE_PARENT) == 0 {
		args.exitSignal = int(unix.SIGCHLD)
	}
	if pid != 0 {
		args.setTID, args.setTIDSize = Put(b, &pid), 1
	}
	call := b.Call(name, unix.SYS_CLONE3, Put(b, &args), int(unsafe.Sizeof(args)))
	b.clones = append(b.clones, call)
	return call
}

func (b *Batch) address() int { return DataAddress + b.offset }

// Reserve gives the address, in the task, of zeroed bytes.
func (b *Batch) Reserve(size int) int {
	address := b.address() + len(b.data)
	b.data = append(b.data, make([]byte, (size+7)&^7)...)
	return address
}

// Data gives the address, in the task, of a copy of the bytes.
func (b *Batch) Data(data []byte) int {
	address := b.Reserve(len(data))
	copy(b.Bytes(address, len(data)), data)
	return address
}

// String gives the address, in the task, of a C string.
func (b *Batch) String(text string) int { return b.Data([]byte(text + "\x00")) }

// Strings gives the address, in the task, of a NULL-terminated array of C strings.
func (b *Batch) Strings(texts []string) int {
	pointers := make([]int, len(texts)+1)
	for i, text := range texts {
		pointers[i] = b.String(text)
	}
	return PutAll(b, pointers)
}

// Put gives the address, in the task, of a copy of a value that holds no Go pointer.
func Put[T any](b *Batch, value *T) int { return b.Data(Bytes(value)) }

// PutAll is Put for an array.
func PutAll[T any](b *Batch, values []T) int {
	var one T
	return b.Data(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(one))))
}

// Bytes views data of the batch. After a run it holds what the calls left there.
func (b *Batch) Bytes(address, size int) []byte { return b.data[address-b.address():][:size] }

// Get reads a value that a call left in the batch's data.
func Get[T any](b *Batch, address int) (value T) {
	copy(Bytes(&value), b.data[address-b.address():])
	return value
}

// Result is what a call returned: a negative errno if it failed.
func (b *Batch) Result(call Call) int { return b.entries[call].result }

// Child is the task that a Clone made.
func (b *Batch) Child(call Call) *Task { return b.children[call] }

// Run makes the batch's calls in the task, whose process must have the stub. A successful exec ends the batch.
func (t *Task) Run(b *Batch) error {
	if len(b.entries) == 0 {
		return nil
	}
	if err := t.Start(b); err != nil {
		return err
	}
	return t.Finish(b)
}

// Grow makes room for more calls.
func (b *Batch) Grow(calls int) {
	b.entries, b.names = slices.Grow(b.entries, calls), slices.Grow(b.names, calls)
}

// RunEach has tasks run the batches that build makes, all at once, and then calls what build has returned. A trip is
// mostly the wait for a processor to wake, and they share that.
func RunEach(tasks []*Task, build func(index int, b *Batch) (collect func())) (err error) {
	const mostDirtied = 64 << 10 // of the stub, where each page costs a fault after each fork
	var finishes []func() error
	finishAll := func() {
		for _, finish := range finishes {
			err = cmp.Or(err, finish())
		}
		finishes = nil
	}
	for i, offset := 0, 0; i < len(tasks) && err == nil; i++ {
		b := &Batch{offset: offset}
		collect := build(i, b)
		if len(b.entries) == 0 {
			continue
		}
		if err = tasks[i].Start(b); err != nil {
			break
		}
		finishes = append(finishes, func() error {
			err := tasks[i].Finish(b)
			if err == nil {
				collect()
			}
			return err
		})
		if offset += len(b.data) + (b.sent+1)*entrySize; offset > mostDirtied {
			finishAll()
			offset = 0
		}
	}
	finishAll()
	return err
}

// Do runs a single call that points at no data.
func (t *Task) Do(name string, number int, args ...int) (int, error) {
	var b Batch
	call := b.Call(name, number, args...)
	err := t.Run(&b)
	return b.Result(call), err
}

// Start sets the task off on a batch, so that the tracer can do something else. Follow with Finish.
func (t *Task) Start(b *Batch) error {
	if b.offset+len(b.data) > maxData {
		return fmt.Errorf("%d bytes of arguments: %w", len(b.data), unix.E2BIG)
	}
	b.sent = min(b.done+maxEntries, len(b.entries))
	b.table = b.address() + len(b.data)
	end := -1
	if err := t.transfer(unix.ProcessVMWritev, b.address(), b.data, b.sentBytes(), Bytes(&end)); err != nil {
		return err
	}
	registers := t.stubRegisters(batchEntry)
	registers.Rbx = uint64(b.table)
	if err := t.divert(&registers); err != nil {
		return err
	}
	if b.after != nil {
		b.after()
	}
	return t.proceed(unix.PTRACE_CONT, 0)
}

func (b *Batch) sentBytes() []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&b.entries[b.done])), (b.sent-b.done)*entrySize)
}

// Finish waits for a batch that was started.
func (t *Task) Finish(b *Batch) error {
	for {
		if err := t.awaitEvent(unix.PTRACE_CONT, unix.PTRACE_EVENT_SECCOMP, unix.PTRACE_EVENT_EXEC); err != nil {
			return err
		}
		if t.event() == unix.PTRACE_EVENT_EXEC {
			return t.finishExec()
		}
		if err := t.collectResults(b); err != nil || b.done == len(b.entries) {
			return err
		}
		if err := t.Start(b); err != nil {
			return err
		}
	}
}

// finishExec takes the task out of execve, which would overwrite Rax, and saves its new registers.
func (t *Task) finishExec() error {
	if err := t.interrupt(); err != nil {
		return err
	}
	err := t.save()
	t.Registers.Orig_rax = NoCall
	return err
}

func (t *Task) interrupt() error {
	if err := errors.Join(request(unix.PTRACE_INTERRUPT, t.ID, 0, 0), t.proceed(unix.PTRACE_CONT, 0)); err != nil {
		return err
	}
	return t.awaitEvent(unix.PTRACE_CONT, unix.PTRACE_EVENT_STOP, unix.PTRACE_EVENT_STOP)
}

func (t *Task) collectResults(b *Batch) error {
	if err := t.transfer(unix.ProcessVMReadv, b.address(), b.data, b.sentBytes()); err != nil {
		return err
	}
	first := b.done
	b.done = b.sent
	for _, call := range b.clones {
		if int(call) < first || b.entries[call].result <= 0 {
			continue
		}
		child, err := t.tracer.child(b.table + (int(call)-first)*entrySize)
		if err != nil {
			return err
		}
		if b.children == nil {
			b.children = map[Call]*Task{}
		}
		child.masked = child.Mask|unblockable == allSignals
		b.children[call] = child
	}
	for call := Call(first); int(call) < b.done; call++ {
		if b.entries[call].mayFail == 0 && b.Result(call) < 0 {
			return b.Failure(call)
		}
	}
	return nil
}

const (
	unblockable = 1<<(unix.SIGKILL-1) | 1<<(unix.SIGSTOP-1)
	// syscallStop stands for a stop at a system call's entry or exit, which has no event number.
	syscallStop = -1
)

// awaitEvent lets the task run until one of two events.
func (t *Task) awaitEvent(operation, one, other int) error {
	for {
		if err := t.wait(); err != nil {
			return err
		}
		event, signal := t.event(), t.status.StopSignal()
		if signal == unix.SIGTRAP|0x80 {
			event = syscallStop
		}
		switch {
		case event == one || event == other:
			return nil
		case event == 0 && signal == unix.SIGSTOP:
			t.OwedStop = true
			if one == unix.PTRACE_EVENT_STOP { // this stop cancelled the interrupt
				_ = request(unix.PTRACE_INTERRUPT, t.ID, 0, 0)
			}
		case event == 0:
			return fmt.Errorf("task %d got %s while making calls for DeltaBox", t.ID, unix.SignalName(signal))
		}
		if err := t.proceed(operation, 0); err != nil {
			return err
		}
	}
}

func (t *Task) stubRegisters(entry int) unix.PtraceRegs {
	const interruptsOn = 0x202
	registers := t.Registers
	registers.Rip, registers.Orig_rax, registers.Eflags = uint64(entry), NoCall, interruptsOn
	registers.Rsp = 0 // sigaltstack(2) answers by where the stack pointer is
	return registers
}

// divert points the task at the tracer's code, with no signal able to arrive.
func (t *Task) divert(registers *unix.PtraceRegs) error {
	if !t.masked {
		if err := t.setMask(allSignals); err != nil {
			return err
		}
	}
	return t.setRegisters(registers)
}

// Interrupted makes one call with a stop already pending. A call that would sleep returns at once
// with a restart code, and leaves the kernel's restart block set for restart_syscall(2).
func (t *Task) Interrupted(number int, args ...int) (int, error) {
	return t.callAt(stubSyscall(), number, args...)
}

func (t *Task) callAt(instruction, number int, args ...int) (int, error) {
	registers := t.stubRegisters(instruction)
	registers.Rax = uint64(number)
	for i, register := range []*uint64{&registers.Rdi, &registers.Rsi, &registers.Rdx, &registers.R10, &registers.R8, &registers.R9}[:len(args)] {
		*register = uint64(args[i])
	}
	if err := t.divert(&registers); err != nil {
		return 0, err
	}
	// From the stub's trap, the first stop is the exit of the call that is skipped there.
	for entered := false; !entered; entered = int(registers.Rip) != instruction {
		if err := t.proceed(unix.PTRACE_SYSCALL, 0); err != nil {
			return 0, err
		}
		if err := t.awaitEvent(unix.PTRACE_SYSCALL, syscallStop, syscallStop); err != nil {
			return 0, err
		}
		if err := t.pointerRequest(unix.PTRACE_GETREGS, 0, unsafe.Pointer(&registers)); err != nil {
			return 0, err
		}
	}
	if err := t.interrupt(); err != nil {
		return 0, err
	}
	err := t.pointerRequest(unix.PTRACE_GETREGS, 0, unsafe.Pointer(&registers))
	return int(registers.Rax), err
}
