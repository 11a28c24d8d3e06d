package ptrace

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// HandOver lets go of a task for another program to trace. Until TakeBack it sleeps in the stub, which its
// process must have, with every signal blocked.
func (t *Task) HandOver() error {
	// CRIU's code returns through a signal frame, and the kernel drops what that has no room for, such as AMX's tiles.
	var err error
	if t.handedState, err = t.ExtendedState(); err != nil {
		return err
	}
	registers := t.stubRegisters(stubSyscall())
	registers.Rax = unix.SYS_PAUSE
	registers.Rsp = 8 // if it is a multiple of the page size, CRIU takes every page for the stack's, and none can be lazy
	return t.ResumeAs(&registers, allSignals)
}

// TakeBack stops a task that was handed over. Its Registers, Mask and vector registers are what they were.
func (t *Task) TakeBack() error {
	if t.tracer.Traces(t.ID) {
		return nil
	}
	if err := request(unix.PTRACE_SEIZE, t.ID, 0, options); err != nil {
		return err
	}
	registers, mask := t.Registers, t.Mask
	t.tracer.tasks[t.ID], t.gone, t.OwedStop = t, false, false
	err := errors.Join(request(unix.PTRACE_INTERRUPT, t.ID, 0, 0), t.Stopped())
	if t.Registers, t.Mask = registers, mask; err != nil {
		return err
	}
	return t.SetExtendedState(t.handedState)
}

// Own has the tracer treat a task that it seized as one that it made: left over, it is killed.
func (t *Task) Own() { t.made = true }

// Instead makes a call in a task that has no stub, and that was stopped in a call of its own.
func (t *Task) Instead(number int, args ...int) (int, error) {
	return t.callAt(int(t.Registers.Rip)-len(syscallInstruction), number, args...)
}

// SkipTo runs the task, from its Registers, until it enters a call with that number and first argument, as it must soon.
// The call will return zero without being made.
func (t *Task) SkipTo(number, first int) error {
	const mostStops = 32
	if err := t.divert(&t.Registers); err != nil {
		return err
	}
	for range mostStops {
		if err := t.nextSyscallStop(); err != nil {
			return err
		}
		r := &t.Registers
		if err := t.pointerRequest(unix.PTRACE_GETREGS, 0, unsafe.Pointer(r)); err != nil {
			return err
		}
		if int(r.Orig_rax) == number && int(r.Rdi) == first {
			// The filter still answers a call that is skipped, so the result is given at its exit.
			r.Orig_rax, r.Rax = NoCall, 0
			return errors.Join(t.setRegisters(r), t.nextSyscallStop())
		}
	}
	return fmt.Errorf("task %d did not make the call %d", t.ID, number)
}

func (t *Task) nextSyscallStop() error {
	if err := t.proceed(unix.PTRACE_SYSCALL, 0); err != nil {
		return err
	}
	return t.awaitEvent(unix.PTRACE_SYSCALL, syscallStop, syscallStop)
}
