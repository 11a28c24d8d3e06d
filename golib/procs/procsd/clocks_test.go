package procsd

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/procs/clock"
)

// builtIn goes through a build that seems to take so long.
func builtIn(took time.Duration, i *image, options driver.RestoreOptions) (c *clone, tooOld bool) {
	c = &clone{generation: &generation{}, image: i, options: options}
	offsets := c.chooseOffsets()
	c.generation.clocks = clock.Offsets{Monotonic: offsets.Monotonic + took, Boot: offsets.Boot + took}
	c.clocksStarted = c.clocksStarted.Add(-took)
	c.catchUp()
	return c, c.expires <= clock.Read(unix.CLOCK_BOOTTIME)
}

func imageOfNextYear() *image {
	const year = 365 * 24 * time.Hour
	return &image{past: &past{clocks: clock.Offsets{Monotonic: year, Boot: year}.Now()}}
}

func TestASlowBuildSetsTheNextOnesClocksBack(t *testing.T) {
	i := imageOfNextYear()
	if _, tooOld := builtIn(time.Minute, i, driver.RestoreOptions{Spare: true}); !tooOld || i.setBack.Load() != 0 {
		t.Fatalf("a starved spare: too old %v, set back by %d", tooOld, i.setBack.Load())
	}
	for attempt, want := range []bool{true, false, false} {
		if _, tooOld := builtIn(time.Minute, i, driver.RestoreOptions{}); tooOld != want {
			t.Errorf("attempt %d: too old %v", attempt, tooOld)
		}
	}
}

func TestABuildThatEndsEarlyWaitsForItsClocks(t *testing.T) {
	i := imageOfNextYear()
	i.setBack.Store(int64(100 * time.Millisecond))
	c, _ := builtIn(0, i, driver.RestoreOptions{})
	now, then := c.generation.clocks.Now(), i.past.clocks
	if now.Monotonic < then.Monotonic || now.Coarse < then.Coarse || now.Raw < then.Raw || now.Boot < then.Boot {
		t.Errorf("the clocks went from %v to %v", then, now)
	}
	if i.setBack.Load() != 0 {
		t.Error("the next build is set back too")
	}
}
