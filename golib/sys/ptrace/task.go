package ptrace

import (
	"errors"
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// NoCall in Orig_rax says that a task is in no system call, so that none is restarted.
const NoCall = ^uint64(0)

const allSignals = ^uint64(0)

// Task is one traced thread.
type Task struct {
	// ID is its number in the helper's PID namespace.
	ID int
	// Registers and Mask are what Resume gives it: at first, what it had when it stopped.
	Registers unix.PtraceRegs
	Mask      uint64
	// JobStop is the signal that has stopped its process, as job control does, or zero. A SIGCONT shows after the next batch.
	JobStop unix.Signal
	// OwedStop says that a SIGSTOP arrived while it ran the tracer's calls. Resume sends it again.
	OwedStop bool

	tracer *Tracer
	status unix.WaitStatus
	pidfd  int
	// handedState is its XSAVE area while another tracer has it.
	handedState []byte

	made    bool // by this tracer, and so to be killed if it is left over
	stopped bool
	saved   bool // Registers and Mask have been read
	masked  bool // every signal is blocked
	dying   bool
	gone    bool
}

func (t *Task) event() int { return int(t.status) >> 16 }

// Gone reports whether the task has ended or been let go.
func (t *Task) Gone() bool { return t.gone }

func (t *Task) wait() error {
	for !t.stopped {
		if t.gone {
			return ErrGone
		}
		if err := t.tracer.collect(); err != nil {
			return err
		}
	}
	return nil
}

func (t *Task) proceed(operation int, signal unix.Signal) error {
	t.stopped = false
	err := request(operation, t.ID, 0, int(signal))
	t.dying = t.dying || errors.Is(err, ErrGone)
	return err
}

// Stopped waits until a seized task has stopped outside any system call, and saves its state.
func (t *Task) Stopped() error {
	for {
		if err := t.wait(); err != nil {
			return err
		}
		if t.event() == unix.PTRACE_EVENT_STOP {
			break
		}
		// It was taking a signal, or finishing an exec: let it. Any stop cancels the interrupt.
		var deliver unix.Signal
		if t.event() == 0 {
			deliver = t.status.StopSignal()
		}
		_ = request(unix.PTRACE_INTERRUPT, t.ID, 0, 0)
		_ = t.proceed(unix.PTRACE_CONT, deliver)
	}
	return t.save()
}

// RunFor lets a task that has only been stopped go on for a moment, and stops it again.
func (t *Task) RunFor(span time.Duration) error {
	t.saved = false
	if err := t.proceed(unix.PTRACE_CONT, 0); err != nil {
		return err
	}
	pause := unix.NsecToTimespec(int64(span))
	_ = unix.Nanosleep(&pause, nil)
	_ = request(unix.PTRACE_INTERRUPT, t.ID, 0, 0) // if it has died, Stopped says so
	return t.Stopped()
}

func (t *Task) save() error {
	err := t.pointerRequest(unix.PTRACE_GETREGS, 0, unsafe.Pointer(&t.Registers))
	if err == nil {
		err = t.pointerRequest(unix.PTRACE_GETSIGMASK, 8, unsafe.Pointer(&t.Mask))
	}
	t.saved = err == nil
	if errors.Is(err, ErrGone) && !t.gone { // killed while stopped
		t.stopped, t.dying = false, true
	}
	return err
}

func (t *Task) pointerRequest(operation, address int, data unsafe.Pointer) error {
	_, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, uintptr(operation), uintptr(t.ID), uintptr(address), uintptr(data), 0, 0)
	return requestError(errno)
}

func (t *Task) setRegisters(registers *unix.PtraceRegs) error {
	return t.pointerRequest(unix.PTRACE_SETREGS, 0, unsafe.Pointer(registers))
}

func (t *Task) setMask(mask uint64) error {
	t.masked = mask == allSignals
	return t.pointerRequest(unix.PTRACE_SETSIGMASK, 8, unsafe.Pointer(&mask))
}

// Resume lets the task go, with Registers and Mask.
func (t *Task) Resume() error {
	if !t.saved {
		return t.detach()
	}
	return t.ResumeAs(&t.Registers, t.Mask)
}

// ResumeAs lets the task go with other registers and another signal mask.
func (t *Task) ResumeAs(registers *unix.PtraceRegs, mask uint64) error {
	if t.gone {
		return ErrGone
	}
	if t.event() == unix.PTRACE_EVENT_SECCOMP && !canResumeFromTrap(registers) {
		if err := t.interrupt(); err != nil {
			return err
		}
	}
	err := errors.Join(t.setRegisters(registers), t.setMask(mask))
	if t.OwedStop {
		_ = unix.Kill(t.ID, unix.SIGSTOP)
	}
	return errors.Join(err, t.detach())
}

// canResumeFromTrap saves the commonest calls a trip. From the stub's trap the kernel goes straight into
// the call in Orig_rax, but detaching makes a signal seem pending, and only some calls shrug that off.
// The rest go on from the way to taking signals, where the kernel restarts a call as Rax says.
func canResumeFromTrap(registers *unix.PtraceRegs) bool {
	const restartSys = -512
	switch registers.Orig_rax {
	case NoCall, unix.SYS_RESTART_SYSCALL, unix.SYS_WAIT4:
		return true
	case unix.SYS_FUTEX: // with a deadline it would go on as restart_syscall(2), which a restore cannot repeat
		return registers.R10 == 0
	default:
		return registers.Orig_rax == unix.SYS_READ && int(registers.Rax) == restartSys
	}
}

func (t *Task) detach() error {
	if err := t.proceed(unix.PTRACE_DETACH, 0); err != nil {
		return err
	}
	t.tracer.forget(t)
	return nil
}

// Park lets go of a task that must never run by itself. It stays stopped, for any tracer to seize.
// If something does continue it, it crashes: its memory is the workload's, and not to be executed.
func (t *Task) Park() error {
	t.OwedStop = t.OwedStop || t.JobStop == 0
	t.leave()
	registers := t.stubRegisters(0)
	return t.ResumeAs(&registers, allSignals)
}

func (t *Task) kill() {
	t.dying, t.stopped = true, false
	_ = unix.Kill(t.ID, unix.SIGKILL)
}

// Kill ends the task's process, and waits until its parent can reap it.
func (t *Task) Kill() {
	if !t.gone {
		t.kill()
		_ = t.wait()
	}
}

// Die ends a single-threaded task with a wait status, and leaves it as a zombie.
func (t *Task) Die(status unix.WaitStatus) error {
	var b Batch
	if status.Exited() {
		b.Call("exit", unix.SYS_EXIT_GROUP, status.ExitStatus())
	} else {
		b.Call("forbid a core dump", unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0)
		b.unblockAndRaise(t, status.Signal())
	}
	t.dying = true
	if err := t.Start(&b); err != nil && !errors.Is(err, ErrGone) { // SIGKILL acts at once
		return err
	}
	for t.wait() == nil {
		if err := t.proceed(unix.PTRACE_CONT, t.status.StopSignal()); err != nil {
			break
		}
	}
	if !t.gone {
		return fmt.Errorf("task %d did not end with status %#x", t.ID, int(status))
	}
	return nil
}

// StopAsJob stops a single-threaded task's process as a job-control signal does, so that its parent is told.
// It can still run batches, and stops again when it is let go.
func (t *Task) StopAsJob(signal unix.Signal) error {
	var b Batch
	b.unblockAndRaise(t, signal)
	if err := t.Start(&b); err != nil {
		return err
	}
	for {
		if err := t.wait(); err != nil {
			return err
		}
		var deliver unix.Signal
		switch t.event() {
		case unix.PTRACE_EVENT_SECCOMP:
			// The kernel drops the terminal's stop signals in an orphaned process group.
			return t.StopAsJob(unix.SIGSTOP)
		case unix.PTRACE_EVENT_STOP:
			if t.JobStop != 0 {
				return nil
			}
		default:
			deliver = t.status.StopSignal()
		}
		if err := t.proceed(unix.PTRACE_CONT, deliver); err != nil {
			return err
		}
	}
}

// unblockAndRaise arranges that t takes a signal when it starts the batch, or at the batch's end.
func (b *Batch) unblockAndRaise(t *Task, signal unix.Signal) {
	set := uint64(1) << (signal - 1)
	b.Call("unblock a signal", unix.SYS_RT_SIGPROCMASK, unix.SIG_UNBLOCK, Put(b, &set), 0, 8)
	b.after = func() {
		t.masked = false
		_ = unix.Kill(t.ID, signal)
	}
}
