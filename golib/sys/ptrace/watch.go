package ptrace

import (
	"errors"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
)

// Entry is a system call that a task is about to make.
type Entry struct {
	Task, Number int
	Args         [6]int
}

// Watcher decides what watched tasks may do.
type Watcher struct {
	// Allows is asked about each system call. It must refuse those that make or replace tasks, or unmap the stub.
	Allows func(*Entry) bool
	// Held is told that a task has been stopped until the watch ends.
	Held func()
	// Done ends the watch when it is closed.
	Done <-chan struct{}
}

// Watch lets tasks go as Resume does, but keeps tracing them. One that takes a signal, or enters a call that is not
// allowed, is held there. At the end, each that is left is as Stopped leaves one, and has yet to make any call that was held.
// Their processes must have the stub.
func (tr *Tracer) Watch(tasks []*Task, w Watcher) error {
	for _, t := range tasks {
		if err := t.resumeWatched(); err != nil && !errors.Is(err, ErrGone) {
			return err
		}
	}
	if err := tr.follow(tasks, w); err != nil {
		return err
	}
	for _, t := range tasks {
		if !t.stopped && !t.gone {
			_ = request(unix.PTRACE_INTERRUPT, t.ID, 0, 0) // if it has died, the wait says so
		}
	}
	for _, t := range tasks {
		if err := t.stopWatched(); err != nil && !errors.Is(err, ErrGone) {
			return err
		}
	}
	return nil
}

func (t *Task) resumeWatched() error {
	if t.gone {
		return ErrGone
	}
	if t.event() == unix.PTRACE_EVENT_SECCOMP && !canResumeFromTrap(&t.Registers) {
		if err := t.interrupt(); err != nil {
			return err
		}
	}
	if err := errors.Join(t.setRegisters(&t.Registers), t.setMask(t.Mask)); err != nil {
		return err
	}
	t.saved, t.masked = false, false
	return t.proceed(unix.PTRACE_SYSCALL, 0)
}

func (tr *Tracer) follow(tasks []*Task, w Watcher) error {
	defer tr.nudgeAfter(w.Done)()
	held := map[*Task]bool{}
	for {
		select {
		case <-w.Done:
			return nil
		default:
		}
		alive := false
		for _, t := range tasks {
			switch alive = alive || !t.gone; {
			case !t.stopped || held[t]:
			case t.mayGoOn(w.Allows):
				_ = t.proceed(unix.PTRACE_SYSCALL, 0) // if it has died, the wait says so
			default:
				held[t] = true
				w.Held()
			}
		}
		if !alive {
			return nil
		}
		if err := tr.collect(); err != nil && !errors.Is(err, ErrGone) {
			return err
		}
	}
}

// nudgeAfter ends the tracer's waits once done is closed, and until end is called.
func (tr *Tracer) nudgeAfter(done <-chan struct{}) (end func()) {
	allowNudges()
	var sending sync.Mutex
	ended := make(chan struct{})
	nudge := func() bool {
		sending.Lock()
		defer sending.Unlock()
		select {
		case <-ended:
			return false
		default:
			return unix.Tgkill(unix.Getpid(), tr.tid, nudgeSignal) == nil
		}
	}
	fault.Go(func() {
		select {
		case <-ended:
		case <-done:
			for nudge() { // one may come just before the wait
				time.Sleep(200 * time.Microsecond)
			}
		}
	}, nil)
	return func() {
		sending.Lock()
		defer sending.Unlock()
		close(ended)
	}
}

// callInfo is struct ptrace_syscall_info.
type callInfo struct {
	stop         uint8
	architecture uint32
	_            [2]uint64
	value        int // the number on the way in, and the result on the way out
	args         [6]int
}

// call says nothing of a task that has been killed.
func (t *Task) call() (info callInfo) {
	_ = t.pointerRequest(unix.PTRACE_GET_SYSCALL_INFO, int(unsafe.Sizeof(info)), unsafe.Pointer(&info))
	return info
}

func (t *Task) mayGoOn(allows func(*Entry) bool) bool {
	switch info := t.call(); info.stop {
	case unix.PTRACE_SYSCALL_INFO_ENTRY:
		return info.architecture == unix.AUDIT_ARCH_X86_64 && allows(&Entry{t.ID, info.value, info.args})
	case unix.PTRACE_SYSCALL_INFO_EXIT:
		return info.value != -int(unix.EINTR) // a traced task is interrupted even by signals that it ignores
	default:
		return false
	}
}

func (t *Task) stopWatched() error {
	for {
		if err := t.wait(); err != nil {
			return err
		}
		if t.event() == unix.PTRACE_EVENT_STOP {
			return t.save()
		}
		var deliver unix.Signal
		switch t.call().stop {
		case unix.PTRACE_SYSCALL_INFO_ENTRY, unix.PTRACE_SYSCALL_INFO_SECCOMP:
			return t.backOutOfCall()
		case unix.PTRACE_SYSCALL_INFO_NONE:
			deliver = t.status.StopSignal()
		}
		_ = request(unix.PTRACE_INTERRUPT, t.ID, 0, 0) // any stop cancels the last
		_ = t.proceed(unix.PTRACE_CONT, deliver)
	}
}

// backOutOfCall takes a task from the entry of a call to the instruction that makes it. Detaching it there would make a
// signal seem pending, and the workload's own filter would see a skipped call. So it makes a harmless one, from the stub.
func (t *Task) backOutOfCall() error {
	if err := t.save(); err != nil {
		return err
	}
	harmless := t.stubRegisters(stubSyscall() + len(syscallInstruction))
	harmless.Orig_rax = unix.SYS_GETPID
	r := &t.Registers
	r.Rip, r.Rax, r.Orig_rax = r.Rip-uint64(len(syscallInstruction)), r.Orig_rax, NoCall
	if err := t.divert(&harmless); err != nil {
		return err
	}
	return t.interrupt()
}

// IsKilled reports that a task which was stopped has been killed since.
func (t *Task) IsKilled() bool {
	var mask uint64
	return t.gone || errors.Is(t.pointerRequest(unix.PTRACE_GETSIGMASK, 8, unsafe.Pointer(&mask)), ErrGone)
}
