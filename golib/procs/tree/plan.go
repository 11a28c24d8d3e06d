package tree

import (
	"fmt"
	"slices"
)

// A Subtree is processes that must all descend from one new task: those joined by parenthood or by
// a session, since a session is only inherited. Memory is inherited too, so one process of each
// subtree can have its memory by fork.
//
// Its plan is a tree of who creates whom. Stand-ins fill the gaps and are then killed: one for each
// dead leader of a session or group, and one above each process that its parent has adopted.
type Subtree struct {
	// Members has the PIDs of its processes.
	Members []int
	root    *node
	nodes   []*node // creators first
}

type node struct {
	pid    int
	member *Member // nil for a stand-in
	// early children are born before this node starts its session, and late ones after.
	early, late []*node
	creator     *node
	leads       bool // a session
	// adopter is, for a stand-in, the PID that must get its children.
	adopter int
}

// RelationError says that a process's session cannot be reached again by forking.
type RelationError struct{ PID, Session int }

func (e *RelationError) Error() string {
	return fmt.Sprintf("process %d cannot be put back into session %d under its parent", e.PID, e.Session)
}

type planner struct {
	members  map[int]*Member
	nodes    map[int]*node
	bornInto map[int]int // the session that a process must be born in; none for a leader that may be born anywhere
	taken    map[int]bool
	lastPID  int
}

// IsOrdered reports whether members are distinct, and have parents before children.
func IsOrdered(members []Member) bool {
	seen := map[int]bool{InitPID: true}
	for _, m := range members {
		if seen[m.PID] || !seen[m.Parent] {
			return false
		}
		seen[m.PID] = true
	}
	return true
}

// Plan divides members, which has parents before children, into subtrees. Its error is a *RelationError.
func Plan(members []Member) ([]*Subtree, error) {
	p := &planner{members: map[int]*Member{}, nodes: map[int]*node{}, bornInto: map[int]int{}, taken: map[int]bool{}, lastPID: InitPID}
	for i := range members {
		m := &members[i]
		p.members[m.PID] = m
		p.nodes[m.PID] = &node{pid: m.PID, member: m, leads: m.Session == m.PID}
		p.taken[m.PID], p.taken[m.Group], p.taken[m.Session] = true, true, true
		if m.Session != m.PID {
			p.bornInto[m.PID] = m.Session
		}
	}
	subtrees := divide(members)
	for _, subtree := range subtrees {
		if err := p.plan(subtree); err != nil {
			return nil, err
		}
	}
	return subtrees, nil
}

func divide(members []Member) []*Subtree {
	link := map[int]int{}
	var find func(int) int
	find = func(pid int) int {
		if next, linked := link[pid]; linked {
			link[pid] = find(next)
			return link[pid]
		}
		return pid
	}
	for _, m := range members {
		for _, other := range []int{m.Session, m.Parent} {
			if a, b := find(m.PID), find(other); other != InitPID && a != b {
				link[a] = b
			}
		}
	}
	var subtrees []*Subtree
	byRoot := map[int]*Subtree{}
	for _, m := range members {
		root := find(m.PID)
		if byRoot[root] == nil {
			byRoot[root] = &Subtree{}
			subtrees = append(subtrees, byRoot[root])
		}
		byRoot[root].Members = append(byRoot[root].Members, m.PID)
	}
	return subtrees
}

func (p *planner) standIn(pid, adopter int) *node {
	if pid == 0 {
		for p.lastPID++; p.taken[p.lastPID]; p.lastPID++ {
		}
		pid = p.lastPID
	}
	p.nodes[pid] = &node{pid: pid, adopter: adopter}
	return p.nodes[pid]
}

func (n *node) creates(child *node, early bool) {
	child.creator = n
	if early {
		n.early = append(n.early, child)
	} else {
		n.late = append(n.late, child)
	}
}

func (p *planner) plan(s *Subtree) error {
	s.root = p.standIn(0, InitPID)
	// Children first: where they must be born decides where their parents must.
	for _, pid := range slices.Backward(s.Members) {
		p.place(s, p.members[pid])
	}
	for _, pid := range s.Members {
		if m := p.members[pid]; p.nodes[m.Group] == nil {
			p.leader(s, m.Session, InitPID).creates(p.standIn(m.Group, InitPID), false)
		}
	}
	s.nodes = []*node{s.root}
	for i := 0; i < len(s.nodes); i++ {
		s.nodes = append(append(s.nodes, s.nodes[i].early...), s.nodes[i].late...)
	}
	return p.check(s)
}

func (p *planner) place(s *Subtree, m *Member) {
	self, parent := p.nodes[m.PID], p.members[m.Parent]
	session, matters := p.bornInto[m.PID]
	switch {
	case parent == nil && !matters:
		s.root.creates(self, false)
	case parent != nil && (!matters || session == parent.Session):
		p.nodes[parent.PID].creates(self, false)
	case parent != nil && p.canBeBornInto(parent, session):
		p.bornInto[parent.PID] = session
		p.nodes[parent.PID].creates(self, true)
	default:
		creator := p.leader(s, session, m.Parent)
		if creator.member != nil || creator.adopter != m.Parent {
			between := p.standIn(0, m.Parent)
			creator.creates(between, false)
			creator = between
		}
		creator.creates(self, false)
	}
}

// canBeBornInto reports whether a process may have started its own session after forking a child in another.
func (p *planner) canBeBornInto(m *Member, session int) bool {
	if chosen, has := p.bornInto[m.PID]; has {
		return chosen == session
	}
	for leader := p.members[session]; leader != nil; leader = p.members[leader.Parent] {
		if leader == m {
			return false
		}
	}
	return true
}

// leader gives the node that leads a session. A stand-in for a dead leader goes under the adopter.
func (p *planner) leader(s *Subtree, session, adopter int) *node {
	if p.nodes[session] == nil {
		creator := s.root
		if adopter != InitPID {
			creator = p.nodes[adopter]
		}
		creator.creates(p.standIn(session, adopter), false)
		p.nodes[session].leads = true
	}
	return p.nodes[session]
}

// check proves that every process is created, and that each adopter is above the orphans it must get.
func (p *planner) check(s *Subtree) error {
	reached := map[*node]bool{}
	for _, n := range s.nodes {
		reached[n] = true
	}
	for _, pid := range s.Members {
		n, m := p.nodes[pid], p.members[pid]
		if !reached[n] {
			return &RelationError{pid, m.Session}
		}
		above := n.creator
		for above != nil && above.pid != m.Parent {
			above = above.creator
		}
		if above == nil && m.Parent != InitPID {
			return &RelationError{pid, m.Session}
		}
	}
	return nil
}

// RootPID is the PID for the task that Build starts from.
func (s *Subtree) RootPID() int { return s.root.pid }
