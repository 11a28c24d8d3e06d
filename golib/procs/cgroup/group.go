package cgroup

import (
	"context"
	"errors"
	"math"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/log"
)

// mostTasks is the kernel's PID_MAX_LIMIT. It refuses a higher pids.max.
const mostTasks = 4 << 20

// Group holds one generation to its limits. On a nil Group every method does nothing.
type Group struct {
	home   *Home // keeps top's descriptor open
	top    node
	memory int64
}

func (g *Group) create(pids int) error {
	if err := g.top.create(); err != nil {
		return err
	}
	// The memory controller stops here, so the two leaves share one account.
	if err := g.top.write("cgroup.subtree_control", "+pids"); err != nil {
		return err
	}
	workload := g.top.child(workloadLeaf)
	if err := errors.Join(workload.create(), g.top.child(anchorLeaf).create()); err != nil {
		return err
	}
	if pids > 0 {
		if err := workload.write("pids.max", strconv.Itoa(min(pids, mostTasks))); err != nil {
			return err
		}
	}
	if g.memory == 0 {
		return nil
	}
	// memory.max does not count what has been swapped out. Claim allows this file to be missing only without swap.
	if err := g.top.write("memory.swap.max", "0"); err != nil && !errors.Is(err, unix.ENOENT) {
		return err
	}
	return g.setCeiling(0)
}

// Add moves in a process of the workload. Its later children are born inside, and its later pages are charged here.
// The kernel lets a move exceed the limit on processes.
func (g *Group) Add(pid int) error {
	if g == nil {
		return nil
	}
	return g.top.child(workloadLeaf).admit(pid)
}

// AddAnchor moves in an anchor, which counts for memory only: pages are charged to the task that owns the address space.
func (g *Group) AddAnchor(pid int) error {
	if g == nil {
		return nil
	}
	return g.top.child(anchorLeaf).admit(pid)
}

// Relax removes the memory ceiling until Tighten, so that a checkpoint's own needs kill nothing.
func (g *Group) Relax() error {
	if g == nil || g.memory == 0 {
		return nil
	}
	return g.top.write("memory.max", "max")
}

// Tighten sets the ceiling to the limit plus what templates may keep charged here, since charges do not move with
// a process. That is the anonymous memory, and the kernel's own for each fork, which adds up over many checkpoints.
func (g *Group) Tighten() error {
	if g == nil || g.memory == 0 {
		return nil
	}
	charged, err := g.top.counters("memory.stat")
	if err != nil {
		return errors.Join(err, g.setCeiling(0))
	}
	return g.setCeiling(charged["anon"] + charged["pagetables"] + charged["kernel_stack"] + charged["slab_unreclaimable"])
}

func (g *Group) setCeiling(allowance int64) error {
	return g.top.write("memory.max", strconv.FormatInt(min(g.memory, math.MaxInt64-allowance)+allowance, 10))
}

// Events counts the processes that were killed for lack of memory, and the forks and threads that were refused.
// Both are zero after Remove.
func (g *Group) Events() (oomKills, refusedForks int64) {
	if g == nil {
		return 0, 0
	}
	memory, _ := g.top.counters("memory.events")
	pids, _ := g.top.child(workloadLeaf).counters("pids.events")
	return memory["oom_kill"], pids["max"]
}

// Remove returns at once. The group goes when its last process has.
func (g *Group) Remove() {
	if g != nil {
		g.removeOrRetry(time.Millisecond)
	}
}

func (g *Group) removeOrRetry(pause time.Duration) {
	defer fault.Recover(new(error)) // a timer calls it
	if err := g.top.remove(); !errors.Is(err, unix.EBUSY) {
		log.Failure(context.Background(), "removing a sandbox's cgroup", err)
	} else {
		time.AfterFunc(pause, func() { g.removeOrRetry(min(2*pause, time.Second)) })
	}
}
