package procsd

import (
	"cmp"
	"errors"
	"fmt"

	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/parked"
	"deltabox/golib/procs/tree"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// shaping is a restored process that has its mappings, and is getting its pages on another thread.
type shaping struct {
	*process
	template *template
	written  func() (bool, error)
	last     *ptrace.Batch
}

// buildSubtree makes its processes. One keeps the anchor's memory, and the others fork it. One that would fork it
// only for the sake of its children executes a blank program instead, as all do if the template is whole.
func (r *restore) buildSubtree(sub *subtree, newSession tree.NewSession) (shapings []*shaping, err error) {
	a, processes, hooks := r.anchors[0], r.saved.byPID(), tree.Hooks{NewSession: newSession}
	root, err := parked.StartInside(a.task, r.generation.init.PID, sub.RootPID())
	if err != nil {
		return nil, err
	}
	anchored, t := sub.largest, sub.template()
	var image *memory.Image
	shaped := map[*process]bool{}
	if t != nil && t.image != nil {
		image, anchored = t.image, sub.firstToFork(processes)
		shaped[anchored] = true
		hooks.Fork = func(b *ptrace.Batch, line []int) (ptrace.Call, bool) {
			p := processes[line[0]]
			if p == nil || p == anchored || !p.hasSlots() && len(line) > 1 {
				return 0, false
			}
			shaped[p] = true
			return addFork(b, image, processes, line), true
		}
	} else {
		t = nil
	}
	var first ptrace.Batch
	parked.AddEntry(&first)
	if err := sub.Build(root, &first, r.tasks, hooks); err != nil {
		return nil, err
	}
	// These go first: until then they share the memory of the others.
	for _, pid := range sub.Members {
		if p := processes[pid]; p == nil || p != anchored && !shaped[p] {
			if err := r.fillBlank(pid, p); err != nil {
				return nil, fmt.Errorf("rebuild the memory of process %d: %w", pid, err)
			}
		}
	}
	for _, pid := range sub.Members {
		p := processes[pid]
		if p == nil || p.space == nil {
			continue
		}
		f, task := &shaping{process: p, template: t}, r.tasks[pid]
		if shaped[p] {
			if f.last, err = p.space.Reshape(task, image); err != nil {
				return shapings, fmt.Errorf("rebuild the memory of %s: %w", p.Subject, err)
			}
			f.written = soon(func() (bool, error) {
				if len(sub.Members) > 1 {
					forgetPeak(task.ID)
				}
				return true, p.space.WritePages(task.ID)
			})
		}
		shapings = append(shapings, f)
	}
	r.anchors = r.anchors[1:]
	if anchored == nil {
		a.Abandon(a.task)
		return nil, nil
	}
	r.anchored = append(r.anchored, anchored)
	return shapings, errors.Join(a.Park(a.task), r.generation.addAnchor(r.tasks[anchored.PID].ID, anchored.PID, a.Process))
}

// forgetPeak keeps the other processes' memory, which this one had for a moment, out of its ru_maxrss.
func forgetPeak(pid int) {
	const resetPeak = "5"
	_ = procfs.Write(pid, "clear_refs", resetPeak) // some kernels lack the file
}

// hasSlots is false of nil, which stands for a zombie or a stand-in.
func (p *process) hasSlots() bool { return p != nil && p.space != nil && p.space.HasSlots() }

// firstToFork is the process nearest to the largest that can keep the anchor's memory.
func (s *subtree) firstToFork(processes map[int]*process) *process {
	for _, pid := range s.Creators(s.largest.PID) {
		if processes[pid].hasSlots() {
			return processes[pid]
		}
	}
	return s.largest
}

// addFork makes the first process of a line, with the slots that the line needs.
func addFork(b *ptrace.Batch, image *memory.Image, processes map[int]*process, line []int) ptrace.Call {
	var spaces []*memory.Space
	for _, pid := range line {
		if processes[pid].hasSlots() {
			spaces = append(spaces, processes[pid].space)
		}
	}
	defer image.Narrow(b, spaces)()
	return b.Clone("make a process", 0, line[0])
}

// fillBlank gives memory of its own to a process that was born with another's. p is nil for a zombie.
func (r *restore) fillBlank(pid int, p *process) error {
	if err := tree.Blank(r.tasks[pid]); err != nil || p == nil {
		return err
	}
	return p.space.Fill(r.tasks[pid])
}

func awaitShapings(shapings []*shaping) (err error) {
	for _, f := range shapings {
		if f.written != nil {
			_, failure := f.written()
			err = cmp.Or(err, failure)
		}
	}
	return err
}

// finishShapings has the kernel track what the processes write from now on.
func (r *restore) finishShapings(shapings []*shaping) error {
	g := r.generation
	for _, f := range shapings {
		g.renewTracker(r.tasks[f.PID], f.resident)
	}
	if err := awaitShapings(shapings); err != nil {
		return err
	}
	for _, f := range shapings {
		task := r.tasks[f.PID]
		if f.last != nil {
			if err := task.Run(f.last); err != nil {
				return fmt.Errorf("rebuild the memory of %s: %w", f.Subject, err)
			}
		}
		t := g.trackedOf(task.ID)
		if t.template = f.template; t.tracker == nil || t.tracker.Start(task.ID, f.space) == nil {
			t.space = f.space
		}
	}
	return nil
}
