// Package descendants finds the processes that a command has started.
package descendants

import (
	"context"
	"slices"
	"syscall"

	"deltabox/golib/driver"
)

// of lists the descendants of a session's leader, and the orphans of its session with theirs.
// It leaves out the leader itself, and the older processes and all that descends from them.
func of(processes []driver.Process, leader int, older []int) []int {
	byPID := make(map[int]driver.Process, len(processes))
	for _, process := range processes {
		byPID[process.PID] = process
	}
	belongs := func(process driver.Process) bool {
		inSession := false
		// A list that was made while processes came and went could hold a cycle.
		for range processes {
			if process.PID == leader {
				return true
			}
			if slices.Contains(older, process.PID) {
				return false
			}
			inSession = inSession || process.Session == leader
			parent, listed := byPID[process.Parent]
			if !listed {
				break
			}
			process = parent
		}
		return inSession
	}
	var members []int
	for _, process := range processes {
		if process.PID != leader && !process.Zombie && belongs(process) {
			members = append(members, process.PID)
		}
	}
	return members
}

// List gives a leader's descendants, without the older ones. It is empty if the generation has ended.
func List(ctx context.Context, generation driver.Generation, leader int, older []int) []int {
	processes, _ := generation.List(ctx)
	return of(processes, leader, older)
}

// Signal signals processes. Any of them may have ended, so nothing is an error.
func Signal(ctx context.Context, generation driver.Generation, signal syscall.Signal, pids ...int) {
	for _, pid := range pids {
		_ = generation.Signal(ctx, pid, signal)
	}
}

// Kill ends a session's leader and its descendants.
func Kill(ctx context.Context, generation driver.Generation, leader int) {
	// Stopped, the group cannot fork or react, and still shows whose children have left it.
	Signal(ctx, generation, syscall.SIGSTOP, -leader)
	Signal(ctx, generation, syscall.SIGKILL, append(List(ctx, generation, leader, nil), -leader)...)
}
