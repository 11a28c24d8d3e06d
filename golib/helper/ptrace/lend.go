package ptrace

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Lend lets go of a task for another program to trace. Until Reclaim it sleeps in the stub, which its
// process must have, with every signal blocked.
func (t *Task) Lend() error {
	registers := t.stubRegisters(stubSyscall())
	registers.Rax = unix.SYS_PAUSE
	return t.ResumeAs(&registers, allSignals)
}

// Reclaim stops a task that was lent. Its Registers and Mask are what they were.
func (t *Task) Reclaim() error {
	if t.tracer.Traces(t.ID) {
		return nil
	}
	if err := request(unix.PTRACE_SEIZE, t.ID, 0, options); err != nil {
		return err
	}
	registers, mask := t.Registers, t.Mask
	t.tracer.tasks[t.ID], t.gone, t.OwedStop = t, false, false
	err := errors.Join(request(unix.PTRACE_INTERRUPT, t.ID, 0, 0), t.Stopped())
	t.Registers, t.Mask = registers, mask
	return err
}

// Own has the tracer treat a task that it seized as one that it made: left over, it is killed.
func (t *Task) Own() { t.made = true }
