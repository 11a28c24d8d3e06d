package tree

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
)

// replay does to a table of processes what Build does to the kernel's, and gives each PID's parent and session.
func replay(s *Subtree) map[int][2]int {
	const outside = -1
	table := map[int][2]int{s.root.pid: {outside, outside}}
	for _, n := range s.nodes {
		for _, child := range n.early {
			table[child.pid] = [2]int{n.pid, table[n.pid][1]}
		}
		if n.leads {
			table[n.pid] = [2]int{table[n.pid][0], n.pid}
		}
		for _, child := range n.late {
			table[child.pid] = [2]int{n.pid, table[n.pid][1]}
		}
	}
	for _, n := range slices.Backward(s.nodes) {
		if n.member != nil {
			continue
		}
		adopter := table[n.pid][0]
		for adopter != n.adopter && adopter > InitPID {
			adopter = table[adopter][0]
		}
		delete(table, n.pid)
		for pid, row := range table {
			if row[0] == n.pid {
				table[pid] = [2]int{max(adopter, InitPID), row[1]}
			}
		}
	}
	return table
}

// history plays random forks, setsids and exits, and gives the survivors, parents first.
func history(random *rand.Rand) []Member {
	members := []Member{{PID: 2, Parent: InitPID, Group: 2, Session: 2}}
	for pid := 3; pid < 40 && len(members) > 0; pid++ {
		at := random.IntN(len(members))
		switch m := members[at]; random.IntN(6) {
		case 0:
			members[at].Session, members[at].Group = m.PID, m.PID
		case 1:
			members = slices.Delete(members, at, at+1)
			for i := range members {
				if members[i].Parent == m.PID {
					members[i].Parent = InitPID
				}
			}
		default:
			members = append(members, Member{PID: pid, Parent: m.PID, Group: m.Group, Session: m.Session})
		}
	}
	return members
}

func checkPlan(t *testing.T, members []Member) {
	t.Helper()
	subtrees, err := Plan(members)
	if err != nil {
		t.Fatalf("%v: %+v", err, members)
	}
	rebuilt := map[int][2]int{}
	for _, subtree := range subtrees {
		for pid, row := range replay(subtree) {
			rebuilt[pid] = row
		}
	}
	if len(rebuilt) != len(members) {
		t.Fatalf("%d processes came back from %+v", len(rebuilt), members)
	}
	for _, m := range members {
		if rebuilt[m.PID] != [2]int{m.Parent, m.Session} {
			t.Fatalf("process %d came back with parent and session %v, from %+v", m.PID, rebuilt[m.PID], members)
		}
	}
}

func TestEveryHistoryIsRebuilt(t *testing.T) {
	for seed := range uint64(3000) {
		checkPlan(t, history(rand.New(rand.NewPCG(seed, 0))))
	}
}

func TestOrphansOfASubreaper(t *testing.T) {
	checkPlan(t, []Member{
		{PID: 2, Parent: InitPID, Group: 2, Session: 2},
		{PID: 3, Parent: 2, Group: 2, Session: 2},
		{PID: 4, Parent: 3, Group: 4, Session: 4},
		{PID: 5, Parent: 3, Group: 4, Session: 4},
		{PID: 7, Parent: 3, Group: 6, Session: 6},
	})
}

func TestAnImpossibleSessionIsAnError(t *testing.T) {
	_, err := Plan([]Member{
		{PID: 2, Parent: InitPID, Group: 2, Session: 2},
		{PID: 3, Parent: InitPID, Group: 3, Session: 3},
		{PID: 4, Parent: 2, Group: 2, Session: 2},
		{PID: 5, Parent: 4, Group: 3, Session: 3},
	})
	if relation := (*RelationError)(nil); !errors.As(err, &relation) || relation.PID != 5 {
		t.Fatalf("got %v", err)
	}
}
