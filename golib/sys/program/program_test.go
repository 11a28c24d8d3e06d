package program

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/sys/hostenv"
)

func script(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "program")
	if err := os.WriteFile(path, []byte("#!/bin/sh\n"+text), 0o755); err != nil {
		t.Fatal(err)
	}
	return path
}

// hasEnded waits a little, and counts a zombie as ended.
func hasEnded(pid int64) bool {
	for range 500 {
		if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)); err != nil || strings.Contains(string(stat), ") Z ") {
			return true
		}
		time.Sleep(10 * time.Millisecond)
	}
	return false
}

func TestProgressAndThenTheResult(t *testing.T) {
	path := script(t, `echo '{"progress": [1, 9]}'; echo '{"progress": [9, 9]}'
		read -r _ _ _ _ _ session _ </proc/$$/stat
		echo "{\"result\": [\"$*\", \"$NOW$AT_LOAD\", \"$(pwd -P)\", \"$((session - $$))\"]}"`)
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	t.Chdir(dir)
	t.Setenv("AT_LOAD", "stale")
	defer hostenv.Install(os.Environ)
	for now, entries := range map[string][]string{"fresh": {"NOW=fresh"}, "": nil} {
		hostenv.Install(func() []string { return entries })
		var seen []int64
		got, err := Ask[[]string](t.Context(), path, "store", func(done, total int64) { seen = append(seen, done, total) }, "pull", "it")
		want := []string{fmt.Sprint(os.Getpid(), " store pull it"), now, dir, "0"}
		if err != nil || !slices.Equal(got, want) || !slices.Equal(seen, []int64{1, 9, 9, 9}) {
			t.Errorf("got %q, %v after %v", got, err, seen)
		}
	}
}

func TestANullResultIsAnAnswer(t *testing.T) {
	got, err := Ask[[]string](t.Context(), script(t, `echo '{"progress": [0, 0]}'; echo '{"result": null}'`), "store", nil)
	if got != nil || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestFailures(t *testing.T) {
	for text, want := range map[string]fault.Error{
		`echo '{"error": {"code": 13, "message": "gone", "errno": 2}}'; exit 1`: {Code: fault.OS, Message: "gone", Errno: unix.ENOENT},
		`echo '{"error": {"code": 10, "message": "in use", "errno": 0}}'`:       {Code: fault.Conflict, Message: "in use"},
		`echo '{"error": {"code": 12, "message": "told to stop"}}'`:             {Code: fault.Internal, Message: "told to stop"},
		`exit 3`:                        {Code: fault.Internal, Message: "program ended without an answer (status 3)"},
		`printf '{"res'; kill -KILL $$`: {Code: fault.Internal, Message: "program ended without an answer (status -9)"},
		`echo '{"result": 1}'`:          {Code: fault.Internal, Message: "read the answer of program"},
		`echo words; exec sleep 60`:     {Code: fault.Internal, Message: "read the answer of program"},
	} {
		_, err := Ask[string](t.Context(), script(t, text), "store", nil)
		if !fault.Is(err, want.Code) || fault.From(err).Errno != want.Errno || !strings.HasPrefix(err.Error(), want.Message) {
			t.Errorf("%s gave %#v", text, err)
		}
	}
	_, err := Ask[string](t.Context(), t.TempDir()+"/absent", "store", nil)
	if !fault.Is(err, fault.HostUnsupported) || !strings.Contains(err.Error(), "absent is missing") {
		t.Errorf("a missing program gave %v", err)
	}
	if _, err := Ask[string](t.Context(), t.TempDir(), "store", nil); !fault.Is(err, fault.OS) || !errors.Is(err, unix.EACCES) {
		t.Errorf("a directory gave %v", err)
	}
}

// withAChild gives its own pid and its child's as progress.
const withAChild = `sleep 60 & echo "{\"progress\": [$$, $!]}"; wait`

func cancelled(t *testing.T, text, store string) time.Duration {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var leader, child int64
	var since time.Time
	_, err := Ask[string](ctx, script(t, text), store, func(first, second int64) {
		leader, child, since = first, second, time.Now()
		cancel()
	})
	took := time.Since(since)
	if !fault.Is(err, fault.Cancelled) {
		t.Errorf("got %v", err)
	}
	if !hasEnded(leader) || !hasEnded(child) {
		t.Error("the group has not ended")
	}
	return took
}

func TestCancellingLetsTheProgramClearUp(t *testing.T) {
	mark := filepath.Join(t.TempDir(), "cleared")
	cancelled(t, `trap 'sleep 0.1; : >"$2"; exit' TERM; sh -c 'echo "{\"progress\": [$PPID, $$]}"; exec sleep 60' & wait`, mark)
	if _, err := os.Stat(mark); err != nil {
		t.Error(err)
	}
}

func TestCancellingKillsAGroupThatStays(t *testing.T) {
	if took := cancelled(t, `trap '' TERM; `+withAChild, "store"); took < clearingTime {
		t.Errorf("it had only %v", took)
	}
}

func TestAGroupIsSignalledOnOlderKernels(t *testing.T) {
	running, err := start([]string{script(t, withAChild)}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer running.stop()
	var leader, child int64
	if _, err := fmt.Fscanf(running.output, `{"progress": [%d, %d]}`, &leader, &child); err != nil {
		t.Fatal(err)
	}

	// The number of a program that has gone now names this group.
	gone, err := start([]string{script(t, "")}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer gone.stop()
	<-gone.ended
	(&process{pid: running.pid, pidfd: gone.pidfd}).signalEach(unix.SIGKILL)
	select {
	case <-running.ended:
		t.Fatal("a reused number was signalled")
	case <-time.After(100 * time.Millisecond):
	}

	running.signalEach(unix.SIGTERM)
	if !hasEnded(leader) || !hasEnded(child) {
		t.Error("the group has not ended")
	}
}

func TestAHostThatIgnoresChildrenAndHasNoStandardError(t *testing.T) {
	const inside = "PROGRAM_TEST_HOST"
	if os.Getenv(inside) == "" {
		host := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		host.Env = append(os.Environ(), inside+"=1")
		if printed, err := host.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, printed)
		}
		return
	}
	signal.Ignore(unix.SIGCHLD)
	path := script(t, `echo "{\"result\": \"$(readlink /proc/$$/fd/2)\"}"`)
	expect := func(stderr string) {
		t.Helper()
		if got, err := Ask[string](t.Context(), path, "store", nil); !strings.HasPrefix(got, stderr) || err != nil {
			t.Errorf("got %q, %v", got, err)
		}
	}
	expect("pipe:")
	unix.CloseOnExec(2)
	expect(os.DevNull)
	unix.Close(2)
	expect(os.DevNull)
	cancelled(t, withAChild, "store")
	if _, err := Ask[string](t.Context(), script(t, "exit 3"), "store", nil); !fault.Is(err, fault.Internal) {
		t.Errorf("no answer gave %v", err)
	}
}
