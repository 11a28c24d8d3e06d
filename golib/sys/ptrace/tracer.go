// Package ptrace stops tasks and makes system calls in them. All use of ptrace(2) is here.
//
// The kernel ties a tracee to one thread, so a Tracer and its Tasks belong to the goroutine that
// With runs. Any number of tracers work at once. A tracee may be killed at any moment: every
// method can return ErrGone.
package ptrace

import (
	"errors"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

// ErrGone means that the task has ended.
var ErrGone = errors.New("the process was killed")

const options = unix.PTRACE_O_TRACESECCOMP | unix.PTRACE_O_TRACEEXEC | unix.PTRACE_O_TRACESYSGOOD

// Tracer is one thread and the tasks that it traces.
type Tracer struct {
	tid     int
	tasks   map[int]*Task
	newborn []*Task // attached by CLONE_PTRACE, and not yet matched with the call that made them
	limit   *timeLimit

	together *unix.CPUSet // set during KeepTogether
	apart    unix.CPUSet  // the affinity before it
}

// With runs work on a thread of its own. Afterwards the tasks that it made and did not let go are
// killed, and those that it seized go on as they were.
//
// It must not run on the main thread, which is the parent of anchors, templates and inits.
func With(work func(*Tracer) error) error {
	runtime.LockOSThread()
	tracer := &Tracer{tid: unix.Gettid(), tasks: map[int]*Task{}}
	defer func() {
		tracer.release()
		// A tracee that never stopped cannot be detached. The thread then ends with this
		// goroutine, and the kernel detaches it.
		if len(tracer.tasks) == 0 {
			runtime.UnlockOSThread()
		}
	}()
	return work(tracer)
}

// release lets the seized tasks go on as they were, and kills the rest.
func (tr *Tracer) release() {
	for _, task := range tr.tasks {
		if !task.made && task.stopped {
			_ = task.Resume()
		}
	}
	tr.KillMade()
}

// KillMade kills the tasks that the tracer has made and still holds, and reaps whatever is dying.
func (tr *Tracer) KillMade() {
	for {
		for _, task := range tr.tasks {
			if task.made && !task.dying {
				task.kill()
			}
		}
		if !tr.anyTask(func(t *Task) bool { return t.dying }) || tr.collect() != nil {
			break
		}
	}
	tr.newborn = nil
}

func (tr *Tracer) anyTask(matches func(*Task) bool) bool {
	for _, task := range tr.tasks {
		if matches(task) {
			return true
		}
	}
	return false
}

// Seize attaches to a task and asks it to stop. Follow with Stopped.
func (tr *Tracer) Seize(id int) (*Task, error) {
	if err := request(unix.PTRACE_SEIZE, id, 0, options); err != nil {
		return nil, fmt.Errorf("attach to task %d: %w", id, err)
	}
	task := tr.add(id)
	_ = request(unix.PTRACE_INTERRUPT, id, 0, 0) // if it has died, Stopped says so
	return task, nil
}

// Traces reports whether the tracer holds a task.
func (tr *Tracer) Traces(id int) bool { return tr.tasks[id] != nil }

// Grab seizes a task and waits until it has stopped.
func (tr *Tracer) Grab(id int) (*Task, error) {
	task, err := tr.Seize(id)
	if err != nil {
		return nil, err
	}
	return task, task.Stopped()
}

func (tr *Tracer) add(id int) *Task {
	task := &Task{ID: id, tracer: tr, pidfd: -1}
	tr.tasks[id] = task
	if tr.limit != nil {
		tr.limit.watch(id)
	}
	return task
}

func (tr *Tracer) forget(task *Task) {
	delete(tr.tasks, task.ID)
	task.gone, task.stopped = true, false
	if task.pidfd >= 0 {
		unix.Close(task.pidfd)
		task.pidfd = -1
	}
}

// collect waits for one event of any tracee. Waiting for a chosen one could hang: a thread group's
// leader, and an exec, both wait until the tracer has reaped the other threads.
func (tr *Tracer) collect() error {
	var status unix.WaitStatus
	id, err := unix.Wait4(-1, &status, unix.WALL|unix.WNOTHREAD, nil)
	switch {
	case errors.Is(err, unix.EINTR):
		return tr.limit.check(tr)
	case errors.Is(err, unix.ECHILD):
		for _, task := range tr.tasks {
			tr.forget(task)
		}
		return ErrGone
	case err != nil:
		return fmt.Errorf("wait for a task: %w", err)
	}
	task := tr.tasks[id]
	if task == nil {
		task = tr.add(id)
		task.made = true
		tr.newborn = append(tr.newborn, task)
	}
	if !status.Stopped() {
		tr.forget(task)
		return nil
	}
	replaced := task.stopped
	task.status, task.stopped = status, true
	if task.event() == unix.PTRACE_EVENT_STOP {
		if task.JobStop = status.StopSignal(); task.JobStop == unix.SIGTRAP {
			task.JobStop = 0
		}
	}
	if replaced {
		// A thread that calls exec takes over its leader's number. What was saved is of the old program.
		task.saved = false
		return ErrGone
	}
	return nil
}

// child waits for the task that the table entry at an address has made.
func (tr *Tracer) child(entry int) (*Task, error) {
	for {
		for i, task := range tr.newborn {
			if !task.saved {
				if err := task.save(); err != nil {
					return nil, err
				}
			}
			if int(task.Registers.Rbx) == entry {
				tr.newborn = slices.Delete(tr.newborn, i, i+1)
				return task, nil
			}
		}
		if err := tr.collect(); err != nil {
			return nil, err
		}
	}
}

func request(operation, id, address, data int) error {
	_, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, uintptr(operation), uintptr(id), uintptr(address), uintptr(data), 0, 0)
	return requestError(errno)
}

func requestError(errno unix.Errno) error {
	switch errno {
	case 0:
		return nil
	case unix.ESRCH:
		return ErrGone
	default:
		return errno
	}
}
