package task

import (
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ptrace"
)

// What an interrupted call leaves in Rax, for the kernel to act on before the thread goes on.
const (
	restartSys    = -512
	restartAlways = -513
	restartQuiet  = -514 // restart, unless a signal handler runs: then EINTR
	restartBlock  = -516 // go on through restart_syscall(2), which knows the deadline
)

// A call that a checkpoint restarted is marked by flags that no arithmetic gives: zero, negative and
// of odd parity. The program's next comparison overwrites them, so a new call never has the mark.
const (
	markFlags = 1<<2 | 1<<6 | 1<<7 // PF, ZF, SF
	mark      = 1<<6 | 1<<7
)

func isMarked(r *unix.PtraceRegs) bool { return r.Eflags&markFlags == mark }

// wait is a call that ends after a time which is counted from its start.
type wait struct {
	number   int
	place    [2]uint64 // Rip and Rsp
	deadline time.Time
}

// Waits remembers, by host task, the timed calls that a generation's threads were last seen in.
//
// The kernel does not say how long a call has waited, so the time is counted from the first checkpoint
// that finds it. A timeout may come late, never early, and frequent checkpoints cannot hold it off.
type Waits map[int]wait

// sleep is a wait as a checkpoint keeps it.
type sleep struct {
	number    int           `stored:"number"`
	remaining time.Duration `stored:"remaining"`
}

func arguments(r *unix.PtraceRegs) []int {
	return []int{int(r.Rdi), int(r.Rsi), int(r.Rdx), int(r.R10), int(r.R8), int(r.R9)}
}

func restartAs(r *unix.PtraceRegs, number uint64) {
	code := restartQuiet
	r.Orig_rax, r.Rax = number, uint64(code)
}

func finishWith(r *unix.PtraceRegs, result int) { r.Orig_rax, r.Rax = ptrace.NoCall, uint64(result) }

// Settle arranges that a thread which has just stopped will go on as if it had not. It must come before any batch.
func (w Waits) Settle(t, leader *ptrace.Task) {
	r := &t.Registers
	known, isKnown := w[t.ID]
	delete(w, t.ID)
	// It may have been stopped on its way back into the call.
	if isKnown && known.place == [2]uint64{r.Rip + 2, r.Rsp} && (r.Rax == unix.SYS_RESTART_SYSCALL || isMarked(r)) {
		r.Rip += 2
		restartAs(r, r.Rax)
	}
	number, result := int(int32(r.Orig_rax)), int(r.Rax)
	resumed := number == unix.SYS_RESTART_SYSCALL || isMarked(r)
	isKnown = isKnown && resumed && known.place == [2]uint64{r.Rip, r.Rsp}
	switch {
	case number < 0:
		r.Orig_rax = ptrace.NoCall
		return
	case result > 0 && continueTransfer(t, leader, number):
		restartAs(r, uint64(number)) // a signal handler ends it with the count so far, as it would have
		return
	case result == restartBlock:
		restartAs(r, unix.SYS_RESTART_SYSCALL)
	case result == -int(unix.EINTR) && failsAtAnyStop(number):
		restartAs(r, uint64(number))
		r.Eflags = r.Eflags&^markFlags | mark
	case result != restartSys && result != restartAlways && result != restartQuiet:
		r.Orig_rax = ptrace.NoCall
		return
	case !resumed:
		return
	}
	if isKnown {
		number = known.number
	}
	w.note(t, leader, number, known.deadline, isKnown)
}

func (w Waits) note(t, leader *ptrace.Task, number int, deadline time.Time, isKnown bool) {
	r := &t.Registers
	left, timed, exact := timeout(t, number)
	if option, onSocket := socketTimeouts[number]; onSocket {
		left, timed = socketTimeout(leader, int(r.Rdi), option)
	}
	switch {
	case !timed:
		if r.Orig_rax == unix.SYS_RESTART_SYSCALL {
			restartAs(r, uint64(number)) // its arguments say all there is to say
		}
		return
	case exact || !isKnown:
		deadline = time.Now().Add(left)
	case isMarked(r) && r.Orig_rax != unix.SYS_RESTART_SYSCALL && time.Now().After(deadline):
		finishWith(r, timedOutResult(number))
		return
	}
	w[t.ID] = wait{number, [2]uint64{r.Rip, r.Rsp}, deadline}
}

// failsAtAnyStop is true of the calls that signal(7) lists as giving EINTR with no handler run.
func failsAtAnyStop(number int) bool {
	switch number {
	case unix.SYS_EPOLL_WAIT, unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2, unix.SYS_RT_SIGTIMEDWAIT, unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP:
		return true
	default:
		return socketTimeouts[number] != 0
	}
}

// timing says where a call has its relative timeout.
type timing struct {
	index        int
	milliseconds bool // or else a pointer to a timespec
	remainder    bool // the next argument points at where the kernel writes the time left
}

var timings = map[int]timing{
	unix.SYS_POLL:            {index: 2, milliseconds: true},
	unix.SYS_EPOLL_WAIT:      {index: 3, milliseconds: true},
	unix.SYS_EPOLL_PWAIT:     {index: 3, milliseconds: true},
	unix.SYS_EPOLL_PWAIT2:    {index: 3},
	unix.SYS_RT_SIGTIMEDWAIT: {index: 2},
	unix.SYS_SEMTIMEDOP:      {index: 3},
	unix.SYS_FUTEX:           {index: 3},
	unix.SYS_NANOSLEEP:       {index: 0, remainder: true},
	unix.SYS_CLOCK_NANOSLEEP: {index: 2, remainder: true},
}

func timeout(t *ptrace.Task, number int) (left time.Duration, timed, exact bool) {
	args := arguments(&t.Registers)
	where, known := timings[number]
	const operation, futexWait = 0x7f, 0 // the other operations take an absolute time
	if !known || number == unix.SYS_FUTEX && args[1]&operation != futexWait {
		return 0, false, false
	}
	if where.milliseconds {
		return time.Duration(int32(args[where.index])) * time.Millisecond, int32(args[where.index]) >= 0, false
	}
	address := args[where.index]
	if exact = where.remainder && args[where.index+1] != 0; exact {
		address = args[where.index+1]
	}
	var value unix.Timespec
	if address == 0 || t.ReadMemory(address, ptrace.Bytes(&value)) != nil {
		return 0, false, false
	}
	const century = 100 * 365 * 24 * 3600
	value.Sec = min(value.Sec, century)
	return time.Duration(value.Nano()), true, exact
}

func timedOutResult(number int) int {
	switch number {
	case unix.SYS_EPOLL_WAIT, unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2:
		return 0
	case unix.SYS_CONNECT:
		return -int(unix.EINPROGRESS)
	default:
		return -int(unix.EAGAIN)
	}
}

func (w Waits) sleepOf(t *ptrace.Task) *sleep {
	if known, is := w[t.ID]; is {
		return &sleep{known.number, max(time.Until(known.deadline), 0)}
	}
	return nil
}

// resume puts a new thread, whose Registers are the recorded ones, back into its wait.
func (w Waits) resume(t *ptrace.Task, s *sleep) error {
	r := &t.Registers
	w[t.ID] = wait{s.number, [2]uint64{r.Rip, r.Rsp}, time.Now().Add(s.remaining)}
	if r.Orig_rax != unix.SYS_RESTART_SYSCALL {
		return nil
	}
	// A new thread has no restart block. Interrupting the same call, with the time that is left, makes one.
	args, where := arguments(r), timings[s.number]
	if where.milliseconds {
		args[where.index] = int((s.remaining + time.Millisecond - 1).Milliseconds())
	} else {
		left := unix.NsecToTimespec(int64(s.remaining))
		if err := t.WriteMemory(ptrace.DataAddress, ptrace.Bytes(&left)); err != nil {
			return err
		}
		args[where.index] = ptrace.DataAddress
	}
	result, err := t.Interrupted(s.number, args...)
	switch result {
	case restartBlock:
	case restartSys, restartAlways, restartQuiet:
		restartAs(r, uint64(s.number))
	default:
		finishWith(r, result)
	}
	return err
}

// Prune forgets the threads that have ended. The tracer must hold all that are left.
func (w Waits) Prune(tracer *ptrace.Tracer) {
	for id := range w {
		if !tracer.Traces(id) {
			delete(w, id)
		}
	}
}
