package procsd

import (
	"sync/atomic"

	"deltabox/golib/procs/memory"
	"deltabox/golib/procs/object"
	"deltabox/golib/procs/refusal"
	"deltabox/golib/procs/task"
	"deltabox/golib/procs/tree"
)

// savedProcesses is the state of a generation's processes at one instant.
type savedProcesses struct {
	members  []tree.Member
	subtrees []*subtree
	// processes leaves out the zombies, and is in the order that objects has.
	processes  []*process
	objects    *object.Set
	files      *memory.Files
	hostFiles  memory.HostFiles // which files holds
	lastPID    string
	forkAdvice bool
	dump       dump // empty unless CRIU saved them
	unproven   bool // no restore has been made of the dump yet
	inherited
	ipcOwners []ipcOwner
	backing   backing
	// fromElsewhere says that another program stored them.
	fromElsewhere bool
	times         *times // nil in a checkpoint that was stored without them, whose restores have the host's clocks
	// setBack is the time.Duration by which a restore's clocks start early, since it is slow to build.
	setBack atomic.Int64

	users users // the engine, and each restore being built
}

// subtree is a part of the tree, and the process in it that holds its template, if it has one.
type subtree struct {
	*tree.Subtree
	largest *process // nil if all are zombies
}

func (s *subtree) template() *template {
	if s.largest == nil {
		return nil
	}
	return s.largest.template
}

// process is one live process. Its memory is a space over its subtree's template, or else the whole of that template.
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

func (s *savedProcesses) hold() bool { return s.users.hold() }

func (s *savedProcesses) release() {
	if s.users.Add(-1) > 0 {
		return
	}
	for _, p := range s.processes {
		if p.space.Release(); p.template != nil {
			p.template.release()
		}
	}
	if s.objects != nil {
		s.objects.Release()
	}
	s.files.Release()
	s.dump.remove()
	if s.backing.reread != nil {
		s.backing.reread.release()
	}
}

func (s *savedProcesses) byPID() map[int]*process {
	all := map[int]*process{}
	for _, p := range s.processes {
		all[p.PID] = p
	}
	return all
}
