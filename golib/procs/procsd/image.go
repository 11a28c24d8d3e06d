package procsd

import (
	"sync/atomic"

	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/object"
	"deltabox/golib/procs/refusal"
	"deltabox/golib/procs/task"
	"deltabox/golib/procs/tree"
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
	dump       dump // empty unless CRIU made the image
	unproven   bool // no clone has been made of its dump yet
	lineage
	past *past // nil in an image that was stored without it, whose clones have the host's clocks
	// setBack is the time.Duration by which a clone's clocks start early, since it is slow to build.
	setBack atomic.Int64

	users users // the engine, and each clone being built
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
	live     memory.LiveMappings
	template *template
	space    *memory.Space
	resident int64 // bytes of anonymous memory
}

// users counts those who need something.
type users struct{ atomic.Int32 }

// hold adds one, unless the last has gone.
func (u *users) hold() bool {
	for {
		count := u.Load()
		if count == 0 || u.CompareAndSwap(count, count+1) {
			return count != 0
		}
	}
}

func (i *image) hold() bool { return i.users.hold() }

func (i *image) release() {
	if i.users.Add(-1) > 0 {
		return
	}
	for _, p := range i.processes {
		if p.template != nil {
			p.template.release()
		}
	}
	if i.objects != nil {
		i.objects.Release()
	}
	i.files.Release()
	i.dump.remove()
}

func (i *image) byPID() map[int]*process {
	all := map[int]*process{}
	for _, p := range i.processes {
		all[p.PID] = p
	}
	return all
}
