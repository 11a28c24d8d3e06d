// Package guard holds a generation to its limits. docs/limits.md says how firm each is.
//
// The kernel caps tasks. Memory and disk are measured, more often as the room shrinks: a cgroup is not charged
// for the pages that a clone inherits, and no quota can be set without root.
package guard

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/procs/cgroup"
	"deltabox/golib/sys/ptrace"
)

const (
	// fillRate is how many bytes a second a workload is taken to be able to use up.
	fillRate = 4 << 30
	// The time between two looks.
	shortestRest, longestRest = 10 * time.Millisecond, 250 * time.Millisecond
)

// Record is when a sandbox last ran into each limit.
type Record [len(driver.Exceeded{})]atomic.Int64

func (r *Record) note(limit driver.Limit) { r[limit].Store(time.Now().UnixNano()) }

// Breaches reads it.
func (r *Record) Breaches() (all driver.Exceeded) {
	for limit := range all {
		all[limit] = r[limit].Load()
	}
	return all
}

// Subject is a generation to guard.
type Subject struct {
	Limits driver.Limits
	Record *Record
	Files  Files
	// Turn keeps checkpoints, which move the files about, away from a measurement of them.
	Turn sync.Locker
	// Home is nil where no cgroup is delegated, and NoHome then says why.
	Home   *cgroup.Home
	NoHome error
}

// Guard watches one generation. A nil Guard stands for no limits.
type Guard struct {
	Subject
	init    int
	group   *cgroup.Group
	stopped chan struct{}
	disk    disk // Turn guards it

	mu                     sync.Mutex // guards the rest
	window                 *window    // nil with a group, or with no limit on tasks
	oomKills, refusedForks int64
}

// Start takes a generation that has not run yet, with its init stopped. It refuses one that is beyond a limit.
func Start(subject Subject, init *ptrace.Task) (*Guard, error) {
	g := &Guard{Subject: subject, init: init.ID, stopped: make(chan struct{})}
	if err := g.confine(init); err != nil {
		g.Stop()
		return nil, err
	}
	if g.Limits.Memory > 0 || g.Limits.PIDs > 0 {
		g.repeat(g.watchProcesses)
	}
	if g.Limits.Disk > 0 {
		g.repeat(g.watchDisk)
	}
	return g, nil
}

func (g *Guard) confine(init *ptrace.Task) (err error) {
	all, limits := census(g.init), g.Limits
	if used := all.memory(limits.Memory); limits.Memory > 0 && used > limits.Memory {
		return fault.New(fault.LimitExceeded,
			"the checkpoint's processes use %d MiB, and this sandbox has memory=%d MiB", used>>20, limits.Memory>>20)
	}
	if tasks := all.tasks(); limits.PIDs > 0 && tasks > limits.PIDs {
		return fault.New(fault.LimitExceeded, "the checkpoint has %d processes and threads, and this sandbox has pids=%d", tasks, limits.PIDs)
	}
	switch {
	case g.Home != nil && (limits.Memory > 0 || limits.PIDs > 0):
		return g.enterGroup(all)
	case limits.PIDs > 0:
		if g.window, err = openWindow(init, limits.PIDs, all); errors.As(err, new(noWindow)) {
			return fault.New(fault.HostUnsupported, "this host cannot enforce pids=: %v, and %v. "+
				"Start the program under `systemd-run --user --scope -p Delegate=yes`", err, g.NoHome)
		}
	}
	return err
}

func (g *Guard) enterGroup(all processes) (err error) {
	tasks := g.Limits.PIDs
	if tasks > 0 {
		tasks++ // init must be there, for commands to be born there
	}
	if g.group, err = g.Home.New(g.Limits.Memory, int(tasks)); err != nil {
		return err
	}
	err = g.group.Add(g.init)
	for _, p := range all {
		if !p.zombie {
			err = errors.Join(err, g.group.Add(p.host))
		}
	}
	return err
}

// repeat runs a look, which gives the time until the next, until the guard is stopped.
func (g *Guard) repeat(look func() time.Duration) {
	fault.Go(func() {
		for timer := time.NewTimer(shortestRest); ; timer.Reset(look()) {
			select {
			case <-g.stopped:
				return
			case <-timer.C:
			}
		}
	}, nil)
}

// restFor is how long the room could last.
func restFor(room int64) time.Duration {
	return max(time.Duration(min(room, fillRate))*time.Second/fillRate, shortestRest)
}

// Stop must come before the generation's init is killed, since its number may then go to another process.
// It may be repeated.
func (g *Guard) Stop() {
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.isStopped() {
		return
	}
	close(g.stopped)
	g.window.close()
	g.group.Remove()
}

func (g *Guard) isStopped() bool {
	select {
	case <-g.stopped:
		return true
	default:
		return false
	}
}

// Refresh brings the record up to date as a command ends. The caller has the turn.
func (g *Guard) Refresh() {
	if g == nil {
		return
	}
	if g.Limits.Memory > 0 || g.Limits.PIDs > 0 {
		g.watchProcesses()
	}
	if g.Limits.Disk > 0 && (g.disk.cost < cheapWalk || g.isDiskDue()) {
		g.measureDisk(false)
	}
}

// Admit takes in a process that was not born from init, and its anchor.
func (g *Guard) Admit(process, anchor int) error {
	if g == nil {
		return nil
	}
	return errors.Join(g.group.Add(process), g.group.AddAnchor(anchor))
}

// Free takes out a template that an anchor has just forked.
func (g *Guard) Free(template int) error {
	if g == nil || g.group == nil {
		return nil
	}
	return g.Home.Free(template)
}

// Relax makes room for a checkpoint, until the function that it gives is called.
func (g *Guard) Relax() (tighten func()) {
	if g == nil {
		return func() {}
	}
	// Memory is still measured if either fails.
	_ = g.group.Relax()
	return func() { _ = g.group.Tighten() }
}

// Blame names the limit in the error of a command that could not be started.
func (g *Guard) Blame(err error) error {
	if g == nil || g.Limits.PIDs == 0 || !errors.Is(err, unix.EAGAIN) {
		return err
	}
	return g.errFull()
}

// CheckRoom says why no command may be started. The caller has the turn.
func (g *Guard) CheckRoom() error {
	if g == nil {
		return nil
	}
	if g.group != nil && g.Limits.PIDs > 0 && census(g.init).tasks() >= g.Limits.PIDs {
		return g.errFull() // the kernel would let Admit go beyond it
	}
	return g.checkDiskRoom()
}

func (g *Guard) errFull() error {
	return fault.New(fault.LimitExceeded,
		"the sandbox has as many processes and threads as pids=%d allows: end some, or roll back", g.Limits.PIDs)
}
