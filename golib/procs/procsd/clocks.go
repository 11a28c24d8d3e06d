package procsd

import (
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/clock"
	"deltabox/golib/sys/ptrace"
)

const (
	// maxLeap is how far a clone's clocks may be past the checkpoint's when the engine wakes it. The manual
	// promises 2 s, which leaves time for the wake itself.
	maxLeap = 1750 * time.Millisecond
	// slowLeap is what a slow build aims at, so that it may be faster or slower than the last.
	slowLeap = 750 * time.Millisecond
)

// startClocks gives the generation its time namespace. It must come before any process.
func (g *generation) startClocks(init *ptrace.Task, offsets clock.Offsets) error {
	g.clocks = offsets
	return offsets.Start(init)
}

func (c *clone) resumeClocks(init *ptrace.Task) error {
	return c.generation.startClocks(init, c.chooseOffsets())
}

// chooseOffsets puts the clone's clocks at the image's. If its clones are slow to build, they start behind.
func (c *clone) chooseOffsets() clock.Offsets {
	p := c.image.past
	if p == nil {
		return clock.Offsets{}
	}
	c.clocksStarted, c.setBack = time.Now(), min(time.Duration(c.image.setBack.Load()), p.clocks.Monotonic)
	return p.clocks.Resume(clock.Offsets{}.Now(), c.setBack)
}

// catchUp ends a build: it waits until the clocks have reached the image's, and notes how long the next build needs.
func (c *clone) catchUp() {
	g, p := c.generation, c.image.past
	if p == nil {
		return
	}
	now := g.clocks.Now()
	g.builtBy = int(now.Boot / clock.Tick)
	c.expires = p.clocks.Boot + maxLeap - g.clocks.Boot
	took := time.Since(c.clocksStarted)
	late := clock.Read(unix.CLOCK_BOOTTIME) >= c.expires
	// A build that nobody waits for may have been starved.
	if !c.options.Spare && (late || c.setBack > 0) {
		c.image.setBack.Store(int64(max(took-slowLeap, 0)))
	}
	g.setBack = c.image.setBack.Load()
	if c.setBack > 0 {
		time.Sleep(c.setBack - took + 2*clock.Tick) // the coarse clock moves in steps
	}
}
