package generation

import (
	"sync"
	"sync/atomic"

	"deltabox/golib/driver"
	"deltabox/golib/helper/holder"
	"deltabox/golib/helper/memory"
	"deltabox/golib/helper/object"
	"deltabox/golib/helper/refusal"
	"deltabox/golib/helper/task"
	"deltabox/golib/helper/tree"
)

// image is the state of a generation's processes at one instant.
type image struct {
	members  []tree.Member
	families []family
	// processes leaves out the zombies, and is in the order that objects has.
	processes  []*process
	objects    *object.Set
	files      *memory.Files
	lastPID    string
	forkAdvice bool
	lineage

	users atomic.Int32 // the engine, and each clone being built
}

// family is a part of the tree, and the process in it whose memory arrives by fork.
type family struct {
	*tree.Family
	heaviest *process // nil if all are zombies
}

// process is one live process. Its memory is in a template or else in space.
type process struct {
	refusal.Subject
	state    *task.Process
	advice   memory.ForkAdvice
	layout   memory.Layout
	template *holder.Holder
	renewal  sync.Once // may replace template, so clones pass it before they look
	space    *memory.Space
	resident int64 // bytes of anonymous memory
}

// hold adds a user, unless the image has been freed.
func (i *image) hold() bool {
	for {
		users := i.users.Load()
		if users == 0 || i.users.CompareAndSwap(users, users+1) {
			return users != 0
		}
	}
}

func (i *image) release() {
	if i.users.Add(-1) > 0 {
		return
	}
	for _, p := range i.processes {
		if p.template != nil {
			p.template.Kill()
		}
	}
	if i.objects != nil {
		i.objects.Release()
	}
	i.files.Release()
}

func (i *image) byPID() map[int]*process {
	all := map[int]*process{}
	for _, p := range i.processes {
		all[p.PID] = p
	}
	return all
}

func (i *image) costs() driver.Costs { return driver.Costs{Spare: i.spareCost()} }

// spareCost counts the copied and warmed pages, the page tables of the forked ones, and an allowance for namespaces and mounts.
func (i *image) spareCost() driver.Cost {
	const allowance, bytesPerTableByte = 1 << 20, 512
	cost := driver.Cost{Bytes: allowance + i.objects.Bytes(), Tasks: 2 + len(i.families) + len(i.members)} // with init and its tracer
	for _, p := range i.processes {
		cost.Tasks += p.state.ThreadCount() - 1
		if p.space == nil {
			cost.Bytes += p.resident/bytesPerTableByte + i.habits.WrittenBytes(p.PID)
		} else {
			cost.Bytes += p.space.KeptBytes()
		}
	}
	return cost
}
