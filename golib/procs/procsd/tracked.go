package procsd

import (
	"sync"

	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/tree"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/sys/userfault"
)

// trackFrom is the size below which comparing a process's memory costs less than tracking it.
const trackFrom = 1 << 20

// tracked is what a live process's memory was when it last went through a checkpoint, or came from one.
type tracked struct {
	space    *memory.Space // nil if the tracker's marks belong to a checkpoint that failed
	template *template     // not held: it goes with its checkpoints
	tracker  *memory.Tracker
	// advised is the address below which the flags of its mappings may have changed since.
	advised int
}

// trackedOf gives the record of a process, by its host PID.
func (g *generation) trackedOf(host int) *tracked {
	if g.tracked[host] == nil {
		if g.tracked == nil {
			g.tracked = map[int]*tracked{}
		}
		g.tracked[host] = &tracked{}
	}
	return g.tracked[host]
}

// renewTracker gives a stopped process a new tracker, if it is worth one.
func (g *generation) renewTracker(leader *ptrace.Task, resident int64) *memory.Tracker {
	t := g.trackedOf(leader.ID)
	t.tracker.Close()
	if t.tracker = nil; resident >= trackFrom && userfault.CanTrack() {
		g.service.tracking.put(leader.ID, true)
		defer g.service.tracking.take(leader.ID)
		t.tracker = memory.NewTracker(leader)
	}
	return t.tracker
}

// forgetTracked stops tracking every process but these.
func (g *generation) forgetTracked(sources []*source) {
	kept := map[int]*tracked{}
	for _, s := range sources {
		if t := g.tracked[s.Host]; t != nil {
			kept[s.Host] = t
			delete(g.tracked, s.Host)
		}
	}
	for _, t := range g.tracked {
		t.tracker.Close()
	}
	g.tracked = kept
}

// untrack forgets one process.
func (g *generation) untrack(host int) {
	if t := g.tracked[host]; t != nil {
		t.tracker.Close()
		delete(g.tracked, host)
	}
}

// advice has, for each thread that has called madvise for a mapping's flags since the last checkpoint, the highest address.
type advice struct {
	mu     sync.Mutex
	byTask map[int]int
}

func (a *advice) note(task, end int) {
	const mostTasks, anyTask = 4096, 0
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.byTask == nil {
		a.byTask = map[int]int{}
	} else if len(a.byTask) >= mostTasks {
		task = anyTask
	}
	a.byTask[task] = max(a.byTask[task], end)
}

// shareOutAdvice tells each process's record. That of a thread which has ended may have been any process's.
func (g *generation) shareOutAdvice(paused *tree.Paused) {
	g.advice.mu.Lock()
	defer g.advice.mu.Unlock()
	for _, p := range paused.Processes {
		for _, thread := range p.Tasks {
			t := g.trackedOf(p.Host)
			t.advised = max(t.advised, g.advice.byTask[thread.ID])
			delete(g.advice.byTask, thread.ID)
		}
	}
	highest := 0
	for _, end := range g.advice.byTask {
		highest = max(highest, end)
	}
	for _, t := range g.tracked {
		t.advised = max(t.advised, highest)
	}
	g.advice.byTask = nil
}
