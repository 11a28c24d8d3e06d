// Package tree stops a generation's processes, and rebuilds their relations: PIDs, parents,
// groups, sessions, zombies and stopped jobs.
package tree

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/shim"
	"deltabox/golib/procs/refusal"
	"deltabox/golib/procs/task"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// InitPID is init's number inside.
const InitPID = 1

// stopLimit bounds the wait for threads in uninterruptible calls, such as a vfork whose child does not exec.
const stopLimit = 10 * time.Second

// Member is a process's place in the tree, in the sandbox's numbers.
type Member struct {
	PID     int `stored:"PID"`
	Parent  int `stored:"Parent"`
	Group   int `stored:"Group"`
	Session int `stored:"Session"`

	Zombie bool            `stored:"Zombie"`
	Status unix.WaitStatus `stored:"Status"` // of a zombie

	JobStop unix.Signal `stored:"JobStop"` // what stopped it, if it is a stopped job
	// StopUnseen says that the parent has yet to wait for the stop.
	StopUnseen bool `stored:"StopUnseen"`
}

// Stopped is one process of a paused generation. A zombie has no tasks.
type Stopped struct {
	Member
	task.Live
	Host int // its number in the helper's namespace
}

// Paused is a generation in which nothing runs.
type Paused struct {
	Init *ptrace.Task
	// Processes has parents before their children.
	Processes []*Stopped
	// Debugged are those that run on, since a process of the sandbox traces them, by the helper's numbers.
	Debugged []int
}

type pauser struct {
	tracer         *ptrace.Tracer
	waits          task.Waits
	paused         *Paused
	seen           map[int]bool
	aroundDebugged bool
}

// Pauser is Pause or PauseMost.
type Pauser func(*ptrace.Tracer, *ptrace.Task, task.Waits) (*Paused, error)

// Pause stops everything under an init that is stopped already. On failure, release the tracer's tasks.
func Pause(tracer *ptrace.Tracer, init *ptrace.Task, waits task.Waits) (*Paused, error) {
	return pauseAll(&pauser{tracer: tracer, waits: waits, paused: &Paused{Init: init}, seen: map[int]bool{}})
}

// PauseMost is Pause, but passes over a process that has a debugger, since a task can have only one tracer.
func PauseMost(tracer *ptrace.Tracer, init *ptrace.Task, waits task.Waits) (*Paused, error) {
	return pauseAll(&pauser{tracer: tracer, waits: waits, paused: &Paused{Init: init}, seen: map[int]bool{}, aroundDebugged: true})
}

func pauseAll(pausing *pauser) (*Paused, error) {
	defer pausing.tracer.Limit(stopLimit)()
	// A process that runs may fork, or end and leave its children to an ancestor. So look until nothing is new.
	parents := []parent{{InitPID, []int{pausing.paused.Init.ID}}}
	for changed := true; changed; {
		changed = false
		for i := 0; i < len(parents); i++ {
			children, err := procfs.ThreadChildren(parents[i].threads[0], parents[i].threads)
			if err != nil {
				return nil, err
			}
			for _, child := range children {
				if pausing.seen[child] {
					continue
				}
				changed = true
				stopped, err := pausing.stop(child, parents[i].pid)
				if errors.Is(err, errDebugged) {
					pausing.seen[child], pausing.paused.Debugged = true, append(pausing.paused.Debugged, child)
					if threads, _ := procfs.Numbers(child, "task"); len(threads) > 0 {
						parents = append(parents, parent{threads: threads})
					}
				} else if err != nil {
					return nil, err
				}
				if stopped != nil && !stopped.Zombie {
					parents = append(parents, parent{stopped.PID, stopped.IDs()})
				}
			}
			if len(children) == 0 && i > 0 { // nobody is left who could give it one
				parents = slices.Delete(parents, i, i+1)
				i--
			}
		}
	}
	for _, p := range pausing.paused.Processes {
		if err := p.LeaveCriticalSections(); err != nil {
			return nil, err
		}
	}
	return pausing.paused, nil
}

// PauseProcess stops only the process that a thread belongs to.
func PauseProcess(tracer *ptrace.Tracer, thread int, waits task.Waits) (*Stopped, error) {
	defer tracer.Limit(stopLimit)()
	status, err := procfs.ReadFields(thread, "status")
	if err != nil {
		return nil, err
	}
	pausing := &pauser{tracer: tracer, waits: waits, paused: &Paused{}, seen: map[int]bool{}}
	stopped, err := pausing.stop(int(status.Number("Tgid", 10)), 0)
	if stopped == nil {
		return nil, cmp.Or(err, ptrace.ErrGone)
	}
	return stopped, stopped.LeaveCriticalSections()
}

// parent is a process that may have children.
type parent struct {
	pid     int
	threads []int // by the helper's numbers, the leader first
}

// stop stops a process's threads. Its children still run, so that the child of a vfork can let its parent go.
// It gives nil for one that has gone.
func (pausing *pauser) stop(host, parentPID int) (*Stopped, error) {
	p := &Stopped{Host: host}
	leader, err := pausing.tracer.Grab(host)
	if err == nil {
		err = task.LeaveVDSO(leader)
	}
	status, statusErr := procfs.ReadFields(host, "status")
	if statusErr != nil {
		return nil, nil //nolint:nilerr // it ended, and its parent ignores SIGCHLD
	}
	p.Member = Member{PID: status.Inner("NSpid"), Parent: parentPID, Group: status.Inner("NSpgid"), Session: status.Inner("NSsid")}
	p.Subject = refusal.Subject{PID: p.PID, Name: status.Text("Name")}
	if err != nil && pausing.aroundDebugged && HasDebugger(status) {
		return nil, errDebugged
	} else if err == nil {
		p.Tasks, p.Statuses = []*ptrace.Task{leader}, []procfs.Fields{status}
		err = errors.Join(pausing.settle(p, leader), pausing.stopThreads(p))
	} else {
		err = p.explain(err, status)
	}
	if errors.Is(err, ptrace.ErrTimeout) {
		err = p.Refuse("a thread that does not stop: it may be waiting in vfork")
	}
	if err != nil {
		return nil, err
	}
	pausing.seen[host] = true
	pausing.paused.Processes = append(pausing.paused.Processes, p)
	return p, nil
}

// explain finds out why a process could not be stopped. It gives nil for a zombie.
func (p *Stopped) explain(cause error, status procfs.Fields) error {
	ended := isEnded(status)
	switch {
	case errors.Is(cause, ptrace.ErrTimeout):
		return cause
	case ended && status.Number("Threads", 10) > 1:
		return refusal.Transient(p.Refuse("a main thread that has ended before its other threads"))
	case status.Number("TracerPid", 10) != 0 && errors.Is(cause, unix.EPERM):
		return refusal.Transient(p.Refuse("a tracer attached, such as gdb or strace"))
	case !ended: // a thread's exec may just have taken the leader's place
		return refusal.Transient(p.Refuse("a thread that cannot be stopped: %v", cause))
	}
	stat, err := procfs.ReadStat(p.Host)
	if err != nil {
		return err
	}
	p.Zombie, p.Status = true, unix.WaitStatus(stat.Number(procfs.StatExitCode))
	return nil
}

var errDebugged = errors.New("it has a debugger")

// HasDebugger reports whether a thread has a tracer other than the helper.
func HasDebugger(status procfs.Fields) bool {
	tracer := status.Text("TracerPid")
	return tracer != "" && tracer != "0" && unix.Access("/proc/self/task/"+tracer, unix.F_OK) != nil
}

func isEnded(status procfs.Fields) bool {
	state := status.Text("State")
	return state == "" || state[0] == 'Z' || state[0] == 'X'
}

// settle readies a thread that has just stopped to go on as if it had not.
func (pausing *pauser) settle(p *Stopped, t *ptrace.Task) error {
	const userCode64 = 0x33
	if t.Registers.Cs != userCode64 {
		return p.Refuse("32-bit code running")
	}
	pausing.waits.Settle(t, p.Leader())
	shim.Rewind(&t.Registers)
	return nil
}

func (pausing *pauser) stopThreads(p *Stopped) error {
	for count := int(p.Statuses[0].Number("Threads", 10)); count > len(p.Tasks); {
		ids, err := procfs.Numbers(p.Host, "task")
		if err != nil {
			return err
		}
		if err := pausing.stopEach(p, ids); err != nil {
			return err
		}
		// The leader's status is read again for what the other threads may have changed meanwhile.
		if p.Statuses[0], err = procfs.ReadFields(p.Host, "status"); err != nil {
			return err
		}
		count = int(p.Statuses[0].Number("Threads", 10))
		p.Group, p.Session = p.Statuses[0].Inner("NSpgid"), p.Statuses[0].Inner("NSsid")
	}
	return nil
}

func (pausing *pauser) stopEach(p *Stopped, ids []int) error {
	var seized []*ptrace.Task
	var failure error
	for _, id := range ids {
		if pausing.tracer.Traces(id) {
			continue
		}
		t, err := pausing.tracer.Seize(id)
		if err == nil {
			seized = append(seized, t)
		} else if status, _ := procfs.ReadFields(id, "status"); !isEnded(status) {
			failure = refusal.Transient(p.Refuse("a thread that cannot be stopped: %v", err))
		}
	}
	var stopped task.Live
	for _, t := range seized {
		err := t.Stopped()
		if err == nil {
			err = task.LeaveVDSO(t)
		}
		if t.Gone() {
			continue
		}
		if err == nil {
			stopped.Tasks = append(stopped.Tasks, t)
			err = pausing.settle(p, t)
		}
		failure = cmp.Or(err, failure)
	}
	statuses, err := procfs.ThreadStatuses(p.Host, stopped.IDs())
	if err == nil {
		p.Tasks, p.Statuses = append(p.Tasks, stopped.Tasks...), append(p.Statuses, statuses...)
	}
	if p.Leader().Gone() {
		return ptrace.ErrGone
	}
	return cmp.Or(failure, err)
}
