package cgroup

import (
	"errors"
	"fmt"
	"math"
	"os/exec"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/wire"
)

// claimNamed plays the launcher and serve in the test's own process.
func claimNamed(t *testing.T, cgroup node) *Home {
	t.Helper()
	t.Setenv(Variable, cgroup.path)
	ours, theirs := socketPair()
	server, client := must(wire.NewServer(ours)), must(wire.NewClient(theirs))
	t.Cleanup(Answer(server))
	t.Cleanup(client.Close)
	go func() { _ = server.Serve() }()
	home, err := Claim(client)
	check(t, err)
	return home
}

func newGroup(t *testing.T, memory int64, pids int) *Group {
	t.Helper()
	group, err := claimNamed(t, newCgroup(t)).New(memory, pids)
	check(t, err)
	return group
}

func startHog(t *testing.T, add func(pid int) error) *process {
	t.Helper()
	hog := start(t, as("hog"))
	hog.takes(0) // so that starting up is charged elsewhere
	check(t, add(hog.pid))
	return hog
}

func wantEvents(t *testing.T, group *Group, oomKills, refusedForks int64) {
	t.Helper()
	if kills, refusals := group.Events(); kills != oomKills || refusals != refusedForks {
		t.Errorf("%d kills and %d refused forks; want %d and %d", kills, refusals, oomKills, refusedForks)
	}
}

func TestAHogIsKilledThoughThereIsSwap(t *testing.T) {
	group := newGroup(t, 16*mebibyte, 0)
	if !hasSwap() {
		t.Fatal("the guest must have swap for this test")
	}
	hog := startHog(t, group.Add)
	if !hog.takes(8) {
		t.Fatal("killed below the limit")
	}
	wantEvents(t, group, 0, 0)
	if hog.takes(16) {
		t.Fatal("alive above the limit")
	}
	wantEvents(t, group, 1, 0)
}

func TestAnchorsShareTheWorkloadsMemoryLimit(t *testing.T) {
	group := newGroup(t, 16*mebibyte, 0)
	anchor, workload := startHog(t, group.AddAnchor), startHog(t, group.Add)
	if !anchor.takes(12) {
		t.Fatal("killed below the limit")
	}
	kills := int64(1)
	if !workload.takes(6) {
		kills++ // the kernel may choose again before its first victim's pages are uncharged
	}
	if anchor.takes(0) {
		t.Error("the larger of the two was not killed when their sum passed the limit")
	}
	wantEvents(t, group, kills, 0)
}

func TestForksStopAtTheLimitWhichAnchorsDoNotUseUp(t *testing.T) {
	group := newGroup(t, 0, 4)
	check(t, group.AddAnchor(start(t, exec.Command("sleep", "60")).pid))
	// This shell ends at the first fork that fails.
	shell := start(t, exec.Command("dash", "-c", "read _; for i in 1 2 3 4 5 6; do sleep 60 >&- & printf $i; done"))
	check(t, group.Add(shell.pid))
	must(fmt.Fprintln(shell.input))
	if forked := shell.line(); forked != "123" {
		t.Errorf("the forks that worked are %q; want three", forked)
	}
	wantEvents(t, group, 0, 1)
}

func TestATemplatesPagesDoNotUseUpTheLimit(t *testing.T) {
	group := newGroup(t, 16*mebibyte, 0)
	template := startHog(t, group.AddAnchor)
	check(t, group.Relax())
	if !template.takes(24) {
		t.Fatal("killed while relaxed")
	}
	check(t, group.home.Free(template.pid))
	check(t, group.Tighten())
	workload := startHog(t, group.Add)
	if !workload.takes(12) {
		t.Error("killed below the limit")
	}
	if workload.takes(8) {
		t.Error("alive above the limit")
	}
	group.Remove()
	eventually(t, "the group is gone", func() bool { return len(childrenOf(t, group.home.root)) == 1 })
	if !template.takes(1) {
		t.Error("the template died with its group")
	}
}

func TestRemoveOutwaitsTheLastProcess(t *testing.T) {
	group := newGroup(t, 16*mebibyte, 4)
	last := start(t, exec.Command("sleep", "60"))
	check(t, group.Add(last.pid))
	group.Remove()
	group.Remove()
	check(t, last.Process.Kill()) // and it stays a zombie
	eventually(t, "the group is gone", func() bool {
		return slices.Equal(childrenOf(t, group.home.root), []string{templateLeaf})
	})
	wantEvents(t, group, 0, 0)
}

func TestLimitsAtTheExtremes(t *testing.T) {
	unlimited := newGroup(t, 0, 0)
	check(t, unlimited.Tighten())
	if limits := read(t, unlimited.top, "memory.max") + read(t, unlimited.top.child(workloadLeaf), "pids.max"); limits != "maxmax" {
		t.Errorf("zero gave the limits %q", limits)
	}
	vast, err := unlimited.home.New(math.MaxInt64, math.MaxInt)
	check(t, err)
	startHog(t, vast.Add).takes(1)
	check(t, vast.Tighten())
	if _, err := unlimited.home.New(-1, 0); !fault.Is(err, fault.InvalidArgument) {
		t.Errorf("a negative limit gave %v", err)
	}
	if err := vast.Add(0); !errors.Is(err, unix.EINVAL) {
		t.Errorf("process 0 gave %v", err)
	}
	ended := exec.Command("true")
	check(t, ended.Run())
	if err := vast.Add(ended.Process.Pid); !errors.Is(err, unix.ESRCH) {
		t.Errorf("a process that has ended gave %v", err)
	}
}

func TestNilDoesNothing(t *testing.T) {
	var home *Home
	var group *Group
	check(t, errors.Join(home.Free(1), group.Add(1), group.AddAnchor(1), group.Relax(), group.Tighten()))
	wantEvents(t, group, 0, 0)
	group.Remove()
}
