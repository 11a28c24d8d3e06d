package procsd

import (
	"deltabox/golib/procs/memory"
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
	// advised says that the flags of its mappings may have changed since.
	advised bool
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

// noteAdvice needs the generation paused.
func (g *generation) noteAdvice() {
	if g.advised.Swap(false) {
		for _, t := range g.tracked {
			t.advised = true
		}
	}
}
