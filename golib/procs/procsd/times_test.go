package procsd

import (
	"fmt"
	"os"
	"testing"
	"time"

	"deltabox/golib/procs/task"
	"deltabox/golib/sys/procfs"
)

func cpu(user, system time.Duration) task.CPU {
	return task.CPU{User: user * time.Second, System: system * time.Second}
}

// rebuilt has init, and process 7 with its thread 8. It was whole by tick 5000.
func rebuilt() *generation {
	return &generation{builtBy: 5000, times: &times{
		bootedAt:  1700000000,
		threads:   map[int]threadTimes{1: {1, 90, cpu(0, 0)}, 7: {7, 100, cpu(1, 2)}, 8: {7, 200, cpu(3, 4)}},
		processes: map[int]processTimes{1: {}, 7: {cpu(10, 20), cpu(30, 40)}},
	}}
}

func statText(id int, times string, started int) string {
	return fmt.Sprintf("%d (a) (b 1) S 1 7 7 0 -1 4194304 81 0 0 0 %s 20 0 2 0 %d 2703360 18446744073709551615 0\n", id, times, started)
}

func TestStatAsRemembered(t *testing.T) {
	for name, c := range map[string]struct {
		text     string
		ofThread bool
		want     string
	}{
		"a process":                    {statText(7, "1 2 3 4", 5000), false, statText(7, "1001 2002 3003 4004", 100)},
		"its leading thread":           {statText(7, "1 2 3 4", 4999), true, statText(7, "101 202 3003 4004", 100)},
		"another thread":               {statText(8, "1 2 3 4", 4999), true, statText(8, "301 402 3003 4004", 200)},
		"an init older than the clock": {statText(1, "0 0 0 0", 1844674407000), false, statText(1, "0 0 0 0", 90)},
		"a number that was reused":     {statText(7, "1 2 3 4", 5001), false, ""},
		"a new process":                {statText(9, "1 2 3 4", 5000), false, ""},
		"a text that is cut short":     {"7 (a) S 1", false, ""},
		"no text":                      {"", false, ""},
	} {
		stat := procfs.ParseStat(c.text)
		if changed := rebuilt().correctStat(stat, c.ofThread); changed != (c.want != "") || changed && stat.String() != c.want {
			t.Errorf("%s: %q, %v", name, stat, changed)
		}
	}
	if new(generation).correctStat(procfs.ParseStat(statText(7, "1 2 3 4", 0)), false) {
		t.Error("a generation that was not restored remembers a task")
	}
}

func TestTheKernelsStatTextSurvivesParsing(t *testing.T) {
	text, err := os.ReadFile("/proc/self/stat")
	if got := procfs.ParseStat(string(text)).String(); err != nil || got != string(text) {
		t.Errorf("%q became %q (%v)", text, got, err)
	}
}

func TestTimesAddUpOverRestores(t *testing.T) {
	g, next := rebuilt(), &times{threads: map[int]threadTimes{}, processes: map[int]processTimes{}}
	counted := processTimes{cpu(5, 6), cpu(7, 8)}
	g.add(next, 7, threadTimes{7, 4999, cpu(1, 1)}, counted)
	g.add(next, 8, threadTimes{8, 6000, cpu(1, 1)}, counted) // the thread has ended, and a process has its number
	if next.threads[7] != (threadTimes{7, 100, cpu(2, 3)}) || next.threads[8] != (threadTimes{8, 6000, cpu(1, 1)}) || next.processes[8] != counted {
		t.Errorf("recorded %v", next)
	}
	const process, user, thread = ^7 << 3, 1, 4
	later := &generation{times: next}
	got := [...]time.Duration{
		later.earlierCPU(process, false), later.earlierCPU(process|user, false), later.earlierCPU(process, true), later.earlierCPU(process|thread, false),
	}
	if got != [...]time.Duration{41 * time.Second, 15 * time.Second, 85 * time.Second, 5 * time.Second} {
		t.Errorf("earlier CPU times %v", got)
	}
}

func TestMachineStatAsRemembered(t *testing.T) {
	if got := rebuilt().machineStatAsRemembered("ctxt 5\nbtime 1700000060\nprocesses 9\n"); got != "ctxt 5\nbtime 1700000000\nprocesses 9\n" {
		t.Errorf("%q", got)
	}
}
