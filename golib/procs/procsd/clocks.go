package procsd

import (
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/clock"
	"deltabox/golib/sys/ptrace"
)

const (
	// maxLeap is how far a restore's clocks may be past the checkpoint's when the engine wakes it. The manual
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

func (r *restore) resumeClocks(init *ptrace.Task) error {
	return r.generation.startClocks(init, r.chooseOffsets())
}

// chooseOffsets puts the restore's clocks at the checkpoint's. If its restores are slow to build, they start behind.
func (r *restore) chooseOffsets() clock.Offsets {
	p := r.saved.times
	if p == nil {
		return clock.Offsets{}
	}
	r.clocksStarted, r.setBack = time.Now(), min(time.Duration(r.saved.setBack.Load()), p.clocks.Monotonic)
	return p.clocks.Resume(clock.Offsets{}.Now(), r.setBack)
}

// catchUp ends a build: it waits until the clocks have reached the checkpoint's, and notes how long the next build needs.
func (r *restore) catchUp() {
	g, p := r.generation, r.saved.times
	if p == nil {
		return
	}
	now := g.clocks.Now()
	g.builtBy = int(now.Boot / clock.Tick)
	r.expires = p.clocks.Boot + maxLeap - g.clocks.Boot
	took := time.Since(r.clocksStarted)
	late := clock.Read(unix.CLOCK_BOOTTIME) >= r.expires
	// A build that nobody waits for may have been starved.
	if !r.options.Spare && (late || r.setBack > 0) {
		r.saved.setBack.Store(int64(max(took-slowLeap, 0)))
	}
	g.setBack = r.saved.setBack.Load()
	if r.setBack > 0 {
		time.Sleep(r.setBack - took + 2*clock.Tick) // the coarse clock moves in steps
	}
}
