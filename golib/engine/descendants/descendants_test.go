package descendants

import (
	"slices"
	"testing"

	"deltabox/golib/driver"
)

func TestDescendantsLeavesOutOlderProcessesAndStrangers(t *testing.T) {
	processes := []driver.Process{
		{PID: 2, Parent: 1, Session: 2}, // the leader
		{PID: 3, Parent: 2, Session: 2}, // an elder
		{PID: 4, Parent: 1, Session: 4}, // a stranger
		{PID: 5, Parent: 3, Session: 2}, // the elder's child
		{PID: 6, Parent: 2, Session: 6}, // a child that left the session
		{PID: 7, Parent: 1, Session: 2}, // an orphan
		{PID: 8, Parent: 7, Session: 8}, // its child
		{PID: 9, Parent: 9, Session: 9}, // a cycle
	}
	if got := of(processes, 2, []int{2, 3}); !slices.Equal(got, []int{6, 7, 8}) {
		t.Fatalf("got %v", got)
	}
}
