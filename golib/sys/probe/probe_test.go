package probe

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// The test program stands in for the helper when the probe starts itself again.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "probe" {
		os.Exit(Main(os.Args[2:]))
	}
	os.Exit(m.Run())
}

func probeStore(t *testing.T, store string) (outcomes []outcome, status int) {
	t.Helper()
	command := self(0, store)
	output, _ := command.Output()
	for decoder := json.NewDecoder(bytes.NewReader(output)); decoder.More(); {
		var line outcome
		if err := decoder.Decode(&line); err != nil {
			t.Fatalf("%v in %q", err, output)
		}
		outcomes = append(outcomes, line)
	}
	return outcomes, command.ProcessState.ExitCode()
}

func TestEveryStepPassesAndLeavesNothing(t *testing.T) {
	store := filepath.Join(t.TempDir(), "odd, name:here")
	outcomes, status := probeStore(t, store)
	var want []outcome
	for _, name := range strings.Fields("kernel store user-namespace namespaces proc time-namespace overlay ptrace checkpoint-restore seccomp") {
		want = append(want, outcome{Step: name})
	}
	if status != passed || !slices.Equal(outcomes, want) {
		t.Fatalf("status %d, outcomes %v", status, outcomes)
	}
	if left, err := os.ReadDir(store); err != nil || len(left) != 0 {
		t.Errorf("the store holds %v (%v)", left, err)
	}
}

func TestStopsAtTheFirstFailure(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	outcomes, status := probeStore(t, file)
	if status != stepFailed || len(outcomes) != 2 || !strings.Contains(outcomes[1].Error, "not a directory") {
		t.Errorf("status %d, outcomes %v", status, outcomes)
	}
}
