// Package limits holds a generation to its limits. docs/limits.md says how firm each is.
//
// The kernel caps tasks. Memory and disk are measured, more often as the room shrinks: a cgroup is not charged
// for the pages that a restore inherits, and no quota can be set without root.
package limits

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/api"
	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/procs/cgroup"
	"deltabox/golib/sys/ptrace"
)

const (
	// fillRate is how many bytes a second a workload is taken to be able to use up.
	fillRate = 4 << 30
	// The time between two looks.
	shortestInterval, longestInterval = 10 * time.Millisecond, 250 * time.Millisecond
)

// Exceeded is when a sandbox last ran into each limit.
type Exceeded [len(driver.Exceeded{})]atomic.Int64

func (r *Exceeded) note(limit api.Limit) { r[limit].Store(time.Now().UnixNano()) }

// Load reads it.
func (r *Exceeded) Load() (all driver.Exceeded) {
	for limit := range all {
		all[limit] = r[limit].Load()
	}
	return all
}

// Config is a generation to hold to its limits.
type Config struct {
	Limits   driver.Limits
	Exceeded *Exceeded
	Files    Files
	// Sandbox is a lock that keeps checkpoints, which move the files about, away from a measurement of them.
	Sandbox sync.Locker
	// Home is nil where no cgroup is delegated, and NoHome then says why.
	Home   *cgroup.Home
	NoHome error
	// Warn takes the outcome of work that nobody waits for. Kill ends a generation that can no longer be watched.
	Warn, Kill func(work string, err error)
}

// Enforcer watches one generation. A nil Enforcer stands for no limits.
type Enforcer struct {
	Config
	init    int
	group   *cgroup.Group
	stopped chan struct{}
	disk    disk // the Sandbox lock guards it

	mu                     sync.Mutex // guards the rest
	pidRange               *pidRange  // nil with a group, or with no limit on tasks
	oomKills, refusedForks int64
}

// Start takes a generation that has not run yet, with its init stopped. It refuses one that is beyond a limit.
func Start(config Config, init *ptrace.Task) (*Enforcer, error) {
	e := &Enforcer{Config: config, init: init.ID, stopped: make(chan struct{})}
	if err := e.confine(init); err != nil {
		e.Stop()
		return nil, err
	}
	if e.Limits.Memory > 0 || e.Limits.PIDs > 0 {
		e.repeat(e.watchProcesses)
	}
	if e.Limits.Disk > 0 {
		e.repeat(e.watchDisk)
	}
	return e, nil
}

func (e *Enforcer) confine(init *ptrace.Task) (err error) {
	all, limits := listProcesses(e.init), e.Limits
	if used := all.memory(limits.Memory); limits.Memory > 0 && used > limits.Memory {
		return fault.New(fault.LimitExceeded,
			"the checkpoint's processes use %d MiB, and this sandbox has memory=%d MiB", used>>20, limits.Memory>>20)
	}
	if tasks := all.tasks(); limits.PIDs > 0 && tasks > limits.PIDs {
		return fault.New(fault.LimitExceeded, "the checkpoint has %d processes and threads, and this sandbox has pids=%d", tasks, limits.PIDs)
	}
	switch {
	case e.Home != nil && (limits.Memory > 0 || limits.PIDs > 0):
		return e.enterGroup(all)
	case limits.PIDs > 0:
		if e.pidRange, err = openPIDRange(init, limits.PIDs, all); errors.As(err, new(noPIDRange)) {
			return fault.New(fault.HostUnsupported, "this host cannot enforce pids=: %v, and %v. "+
				"Start the program under `systemd-run --user --scope -p Delegate=yes`", err, e.NoHome)
		}
	}
	return err
}

func (e *Enforcer) enterGroup(all processes) (err error) {
	tasks := e.Limits.PIDs
	if tasks > 0 {
		tasks++ // init must be there, for commands to be born there
	}
	if e.group, err = e.Home.New(e.Limits.Memory, int(tasks)); err != nil {
		return err
	}
	err = e.group.Add(e.init)
	for _, p := range all {
		if !p.zombie {
			err = errors.Join(err, e.group.Add(p.host))
		}
	}
	return err
}

// repeat runs a look, which gives the time until the next, until the enforcer is stopped.
func (e *Enforcer) repeat(look func() time.Duration) {
	fault.Go(func() {
		for timer := time.NewTimer(shortestInterval); ; timer.Reset(look()) {
			select {
			case <-e.stopped:
				return
			case <-timer.C:
			}
		}
	}, func(err error) { e.Kill("enforcing its limits", err) })
}

// intervalFor is how long the room could last.
func intervalFor(room int64) time.Duration {
	return max(time.Duration(min(room, fillRate))*time.Second/fillRate, shortestInterval)
}

// Stop must come before the generation's init is killed, since its number may then go to another process.
// It may be repeated.
func (e *Enforcer) Stop() {
	if e == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.isStopped() {
		return
	}
	close(e.stopped)
	e.pidRange.close()
	e.group.Remove()
}

func (e *Enforcer) isStopped() bool {
	select {
	case <-e.stopped:
		return true
	default:
		return false
	}
}

// Refresh brings Exceeded up to date as a command ends. The caller holds the Sandbox lock.
func (e *Enforcer) Refresh() {
	if e == nil {
		return
	}
	if e.Limits.Memory > 0 || e.Limits.PIDs > 0 {
		e.watchProcesses()
	}
	if e.Limits.Disk > 0 { // the disk's free space cannot excuse it: others may have freed as much as was written
		e.measureDisk(false)
	}
}

// Add takes in a process that was not born from init, and its anchor.
func (e *Enforcer) Add(process, anchor int) error {
	if e == nil {
		return nil
	}
	return errors.Join(e.group.Add(process), e.group.AddAnchor(anchor))
}

// RemoveTemplate takes out a template that an anchor has just forked.
func (e *Enforcer) RemoveTemplate(template int) error {
	if e == nil || e.group == nil {
		return nil
	}
	return e.Home.Free(template)
}

// Relax makes room for a checkpoint, until the function that it gives is called.
func (e *Enforcer) Relax() (tighten func()) {
	if e == nil {
		return func() {}
	}
	// Memory is still measured if either fails.
	e.Warn("removing the memory ceiling for a checkpoint", e.group.Relax())
	return func() { e.Warn("setting the memory ceiling after a checkpoint", e.group.Tighten()) }
}

// Explain names the limit in the error of a command that could not be started.
func (e *Enforcer) Explain(err error) error {
	if e == nil || e.Limits.PIDs == 0 || !errors.Is(err, unix.EAGAIN) {
		return err
	}
	return e.errFull()
}

// CheckRoom says why no command may be started. The caller holds the Sandbox lock.
func (e *Enforcer) CheckRoom() error {
	if e == nil {
		return nil
	}
	if e.group != nil && e.Limits.PIDs > 0 && listProcesses(e.init).tasks() >= e.Limits.PIDs {
		return e.errFull() // the kernel would let Add go beyond it
	}
	return e.checkDiskRoom()
}

func (e *Enforcer) errFull() error {
	return fault.New(fault.LimitExceeded,
		"the sandbox has as many processes and threads as pids=%d allows: end some, or roll back", e.Limits.PIDs)
}
