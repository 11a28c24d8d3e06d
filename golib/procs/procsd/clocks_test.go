package procsd

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/procs/clock"
)

// builtIn goes through a build that seems to take so long.
func builtIn(took time.Duration, saved *savedProcesses, options driver.RestoreOptions) (r *restore, tooOld bool) {
	r = &restore{generation: &generation{}, saved: saved, options: options}
	offsets := r.chooseOffsets()
	r.generation.clocks = clock.Offsets{Monotonic: offsets.Monotonic + took, Boot: offsets.Boot + took}
	r.clocksStarted = r.clocksStarted.Add(-took)
	r.catchUp()
	return r, r.expires <= clock.Read(unix.CLOCK_BOOTTIME)
}

func savedNextYear() *savedProcesses {
	const year = 365 * 24 * time.Hour
	return &savedProcesses{times: &times{clocks: clock.Offsets{Monotonic: year, Boot: year}.Now()}}
}

func TestASlowBuildSetsTheNextOnesClocksBack(t *testing.T) {
	saved := savedNextYear()
	if _, tooOld := builtIn(time.Minute, saved, driver.RestoreOptions{Spare: true}); !tooOld || saved.setBack.Load() != 0 {
		t.Fatalf("a starved spare: too old %v, set back by %d", tooOld, saved.setBack.Load())
	}
	for attempt, want := range []bool{true, false, false} {
		if _, tooOld := builtIn(time.Minute, saved, driver.RestoreOptions{}); tooOld != want {
			t.Errorf("attempt %d: too old %v", attempt, tooOld)
		}
	}
}

func TestABuildThatEndsEarlyWaitsForItsClocks(t *testing.T) {
	saved := savedNextYear()
	saved.setBack.Store(int64(100 * time.Millisecond))
	c, _ := builtIn(0, saved, driver.RestoreOptions{})
	now, then := c.generation.clocks.Now(), saved.times.clocks
	if now.Monotonic < then.Monotonic || now.Coarse < then.Coarse || now.Raw < then.Raw || now.Boot < then.Boot {
		t.Errorf("the clocks went from %v to %v", then, now)
	}
	if saved.setBack.Load() != 0 {
		t.Error("the next build is set back too")
	}
}
