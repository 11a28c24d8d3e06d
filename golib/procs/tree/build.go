package tree

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ptrace"
)

// Tasks holds the leading threads of new processes, by PID. It includes init.
type Tasks map[int]*ptrace.Task

// NewSession is called in a task that has just started a session, before it has children there.
type NewSession func(id int, leader *ptrace.Task) error

// Hooks is what the caller of Build has to add. Any of them may be nil.
type Hooks struct {
	NewSession NewSession
	// Fork may add to b the call that makes a process with a copy of its creator's memory. The process and those that it
	// goes on to create are in line.
	Fork func(b *ptrace.Batch, line []int) (call ptrace.Call, forks bool)
}

// Build creates a subtree from root, a task inside the generation that has RootPID. Each process shares its creator's
// memory, unless it is forked. first, which may hold calls already, is root's first batch. It adds the subtree to tasks.
func (s *Subtree) Build(root *ptrace.Task, first *ptrace.Batch, tasks Tasks, hooks Hooks) error {
	tasks[s.root.pid] = root
	for _, n := range s.nodes {
		if err := n.createChildren(first, tasks, hooks); err != nil {
			return err
		}
		first = &ptrace.Batch{}
	}
	if err := s.formGroups(tasks); err != nil {
		return err
	}
	// The deepest go first, while the adopters are still above them.
	for _, n := range slices.Backward(s.nodes) {
		if n.member == nil {
			if err := n.killStandIn(tasks); err != nil {
				return err
			}
		}
	}
	return nil
}

func (n *node) createChildren(b *ptrace.Batch, tasks Tasks, hooks Hooks) error {
	calls := map[int]ptrace.Call{}
	create := func(children []*node) {
		for _, child := range children {
			forks := false
			if hooks.Fork != nil {
				calls[child.pid], forks = hooks.Fork(b, child.line(nil))
			}
			if !forks {
				calls[child.pid] = b.Clone("make a process", unix.CLONE_VM, child.pid)
			}
		}
	}
	run := func() error {
		if err := tasks[n.pid].Run(b); err != nil {
			return fmt.Errorf("rebuild process %d: %w", n.pid, err)
		}
		for pid, call := range calls {
			tasks[pid] = b.Child(call)
		}
		b, calls = &ptrace.Batch{}, map[int]ptrace.Call{}
		return nil
	}
	create(n.early)
	if n.leads {
		b.Call("start a session", unix.SYS_SETSID)
	}
	if n.leads && hooks.NewSession != nil {
		if err := run(); err != nil {
			return err
		}
		if err := hooks.NewSession(n.pid, tasks[n.pid]); err != nil {
			return err
		}
	}
	create(n.late)
	return run()
}

// line appends the node's PID, and those of all that it creates.
func (n *node) line(pids []int) []int {
	pids = append(pids, n.pid)
	for _, child := range slices.Concat(n.early, n.late) {
		pids = child.line(pids)
	}
	return pids
}

// Creators gives the PIDs that lead from the root to a member, with its own last.
func (s *Subtree) Creators(pid int) (pids []int) {
	for n := s.nodes[slices.IndexFunc(s.nodes, func(n *node) bool { return n.pid == pid })]; n != nil; n = n.creator {
		pids = append(pids, n.pid)
	}
	slices.Reverse(pids)
	return pids
}

// formGroups starts each group and fills it. A process that has left the group it started moves last.
func (s *Subtree) formGroups(tasks Tasks) error {
	join := func(pid, group int) error {
		_, err := tasks[pid].Do("join a process group", unix.SYS_SETPGID, 0, group)
		return err
	}
	started := map[int]bool{}
	for _, n := range s.nodes {
		if m := n.member; m != nil && m.Group != m.Session && !started[m.Group] {
			started[m.Group] = true
			if err := join(m.Group, 0); err != nil {
				return err
			}
		}
	}
	for _, founders := range []bool{false, true} {
		for _, n := range s.nodes {
			m := n.member
			if m == nil || started[m.PID] != founders || m.Group == m.PID || m.Group == m.Session && !founders {
				continue
			}
			if err := join(m.PID, m.Group); err != nil {
				return err
			}
		}
	}
	return nil
}

// killStandIn kills a stand-in. Its children go to the nearest subreaper above it, or else to init.
func (n *node) killStandIn(tasks Tasks) error {
	setSubreaper := func(on int) (err error) {
		if n.adopter != InitPID {
			_, err = tasks[n.adopter].Do("adopt a process", unix.SYS_PRCTL, unix.PR_SET_CHILD_SUBREAPER, on)
		}
		return err
	}
	if err := setSubreaper(1); err != nil {
		return err
	}
	tasks[n.pid].Kill()
	delete(tasks, n.pid)
	if n.creator != nil { // the root is the helper's child
		if _, err := tasks[n.creator.pid].Do("reap a stand-in", unix.SYS_WAIT4, n.pid, 0, unix.WALL); err != nil {
			return err
		}
	}
	return setSubreaper(0)
}

// Blank gives a new process an empty address space of its own, by executing init's program.
func Blank(t *ptrace.Task) error {
	var b ptrace.Batch
	b.Call("empty a process", unix.SYS_EXECVE, b.String("/proc/1/exe"), b.Strings([]string{"deltabox"}), b.Strings(nil))
	return t.Run(&b)
}

// Settle turns the members that had ended into zombies, and stops the stopped jobs.
// The processes must still have one thread each.
func Settle(members []Member, tasks Tasks) error {
	for _, m := range members {
		if m.Zombie {
			if err := tasks[m.PID].Die(m.Status); err != nil {
				return err
			}
			delete(tasks, m.PID)
		}
	}
	// After the zombies: a death that orphans a group hangs up its stopped jobs.
	for _, m := range members {
		if m.JobStop == 0 {
			continue
		}
		if err := tasks[m.PID].StopAsJob(m.JobStop); err != nil {
			return err
		}
		if !m.StopUnseen {
			if _, err := tasks[m.Parent].Do("see a child's stop", unix.SYS_WAIT4, m.PID, 0, unix.WUNTRACED|unix.WNOHANG); err != nil {
				return err
			}
		}
	}
	return nil
}
