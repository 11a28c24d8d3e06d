package task

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// setting is struct itimerval or struct itimerspec.
type setting struct {
	interval [2]int `stored:"interval"`
	value    [2]int `stored:"value"`
}

// running also covers a periodic timer that waits for its last signal to be taken, whose value reads as zero.
func (s setting) running() bool { return s != setting{} }

func (s setting) restarted() *setting {
	if s.value == [2]int{} {
		s.value = s.interval
	}
	return &s
}

// posixTimer is one timer of timer_create(2).
type posixTimer struct {
	id      int         `stored:"id"`
	clock   int         `stored:"clock"`
	event   signalEvent `stored:"event"`
	setting setting     `stored:"setting"`
}

// signalEvent is struct sigevent.
type signalEvent struct {
	value  uint64   `stored:"value"`
	signal int32    `stored:"signal"`
	notify int32    `stored:"notify"`
	thread int32    `stored:"thread"`
	_      [44]byte `stored:"4"`
}

const (
	notifyNone   = 1 // SIGEV_NONE
	notifyThread = 4 // SIGEV_THREAD_ID
)

// timers are a process's interval timers and POSIX timers.
type timers struct {
	intervals [3]setting   `stored:"intervals"`
	posix     []posixTimer `stored:"posix"`
}

// list reads the POSIX timers. innerID gives the sandbox's number for one of the process's tasks.
func (t *timers) list(pid int, innerID func(host int) int) error {
	fields, err := procfs.ReadFields(pid, "timers")
	if err != nil {
		return err
	}
	signals, notifies, clocks := fields.All("signal"), fields.All("notify"), fields.All("ClockID")
	for i, id := range fields.All("ID") {
		var timer posixTimer
		timer.id, _ = strconv.Atoi(id)
		timer.clock, _ = strconv.Atoi(clocks[i])
		if _, err := fmt.Sscanf(signals[i], "%d/%x", &timer.event.signal, &timer.event.value); err != nil {
			return fmt.Errorf("read a timer's signal %q: %w", signals[i], err)
		}
		how, target, _ := strings.Cut(notifies[i], "/")
		if host, toThread := strings.CutPrefix(target, "tid."); toThread {
			number, _ := strconv.Atoi(host)
			timer.event.notify, timer.event.thread = notifyThread, int32(innerID(number))
		}
		// A timer whose thread has ended signals nobody.
		if how == "none" || timer.event.notify == notifyThread && timer.event.thread == 0 {
			timer.event.notify = notifyNone
		}
		timer.nameThreadClock()
		t.posix = append(t.posix, timer)
	}
	slices.SortFunc(t.posix, func(a, b posixTimer) int { return a.id - b.id })
	return nil
}

// nameThreadClock handles "the calling thread's CPU clock". The kernel does not say who called:
// profilers, its users, signal the thread that they measure.
func (timer *posixTimer) nameThreadClock() {
	const perThread, ownPID = 4, -1
	if timer.clock>>3 == ownPID && timer.clock&perThread != 0 && timer.event.thread != 0 {
		timer.clock = ^int(timer.event.thread)<<3 | timer.clock&7
	}
}

func (t *timers) ask(b *ptrace.Batch) (collect func()) {
	const size = 32
	at := b.Reserve(size * (len(t.intervals) + len(t.posix)))
	var settings []*setting
	for which := range t.intervals {
		b.Call("read an interval timer", unix.SYS_GETITIMER, which, at+size*len(settings))
		settings = append(settings, &t.intervals[which])
	}
	for i := range t.posix {
		b.Call("read a timer", unix.SYS_TIMER_GETTIME, t.posix[i].id, at+size*len(settings))
		settings = append(settings, &t.posix[i].setting)
	}
	return func() {
		for i, s := range settings {
			*s = ptrace.Get[setting](b, at+size*i)
		}
	}
}

// create adds the calls that make the POSIX timers, stopped. A process's timers are numbered in sequence.
func (t *timers) create(b *ptrace.Batch) {
	if len(t.posix) == 0 {
		return
	}
	made, filler, next := b.Reserve(8), ptrace.Put(b, &signalEvent{notify: notifyNone}), 0
	for i := range t.posix {
		timer := &t.posix[i]
		for ; next < timer.id; next++ {
			b.Call("skip a timer's number", unix.SYS_TIMER_CREATE, unix.CLOCK_MONOTONIC, filler, made)
			b.Call("skip a timer's number", unix.SYS_TIMER_DELETE, next)
		}
		b.Call("make a timer", unix.SYS_TIMER_CREATE, timer.clock, ptrace.Put(b, &timer.event), made)
		next++
	}
}

// start adds the calls that set the running timers off.
func (t *timers) start(b *ptrace.Batch) {
	for which, s := range t.intervals {
		if s.running() {
			b.Call("start an interval timer", unix.SYS_SETITIMER, which, ptrace.Put(b, s.restarted()), 0)
		}
	}
	for i := range t.posix {
		if timer := &t.posix[i]; timer.setting.value != [2]int{} {
			b.Call("start a timer", unix.SYS_TIMER_SETTIME, timer.id, 0, ptrace.Put(b, &timer.setting), 0)
		}
	}
}
