package filesd_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"deltabox/golib/driver"
	"deltabox/golib/files/filestest"
)

// laps collects the times of named steps, and reports their medians.
type laps struct {
	start time.Time
	times map[string][]time.Duration
}

func (l *laps) lap(name string) {
	l.times[name] = append(l.times[name], time.Since(l.start))
	l.start = time.Now()
}

func (l *laps) report(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	for name, times := range l.times {
		slices.Sort(times)
		b.ReportMetric(float64(times[len(times)/2].Microseconds()), name+"-µs")
	}
}

// Each step adds a file and takes a checkpoint. Background work settles between the timed parts.
func BenchmarkCheckpoint(b *testing.B) {
	box := boot(b)
	timer := laps{times: map[string][]time.Duration{}}
	for step := 0; b.Loop(); step++ {
		filestest.Write(b, box.Path(fmt.Sprint("/workspace/src/", step)), "x")
		box.Settle()
		began := time.Now()
		timer.start = began
		seal, err := box.View.Seal(b.Context(), driver.InUse{NeedsNewMounts: true})
		must(b, err)
		timer.lap("seal")
		change, err := box.Mounts.Enter(seal.Next())
		must(b, err)
		timer.lap("enter")
		must(b, change.Commit())
		seal.Commit()
		timer.lap("commit")
		timer.start = began
		timer.lap("all")
	}
	timer.report(b)
}

func BenchmarkMount(b *testing.B) {
	box := boot(b)
	box.Run("echo x >f")
	saved := box.Checkpoint()
	timer := laps{times: map[string][]time.Duration{}}
	for b.Loop() {
		timer.start = time.Now()
		restored := box.NewBox()
		timer.lap("namespace")
		restored.View = box.Files.Mount(b.Context(), saved)
		restored.Enter(restored.View.ID())
		timer.lap("mount+enter")
		box.Settle()
		timer.start = time.Now()
		restored.Close()
		box.Settle()
		timer.lap("teardown")
	}
	timer.report(b)
}
