// Package clock makes a generation's monotonic and boot clocks go on from where a checkpoint left them.
//
// Each generation has a time namespace. The kernel fixes its offsets when the first task enters, and lets in only
// a task that shares its memory with no other. So a restore's clocks run from before its processes are made.
package clock

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Tick is the unit of times in /proc.
	Tick = 10 * time.Millisecond
	// maxDrift is how far the monotonic clock may leap to keep the raw one from going back.
	maxDrift = time.Second
)

// Reading is the clocks at one instant.
type Reading struct {
	Monotonic time.Duration `stored:"Monotonic"`
	Coarse    time.Duration `stored:"Coarse"`
	Raw       time.Duration `stored:"Raw"`
	Boot      time.Duration `stored:"Boot"`
}

// Offsets is how far a time namespace's clocks are ahead of the helper's. The first serves three clocks.
type Offsets struct{ Monotonic, Boot time.Duration }

// Read gives one of the caller's clocks.
func Read(id int32) time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(id, &now) // it fails only for a clock that does not exist
	return time.Duration(now.Nano())
}

// Now reads the clocks as a task with these offsets would.
func (o Offsets) Now() Reading {
	return Reading{
		Monotonic: Read(unix.CLOCK_MONOTONIC) + o.Monotonic,
		Coarse:    Read(unix.CLOCK_MONOTONIC_COARSE) + o.Monotonic,
		Raw:       Read(unix.CLOCK_MONOTONIC_RAW) + o.Monotonic,
		Boot:      Read(unix.CLOCK_BOOTTIME) + o.Boot,
	}
}

// Of gives the offset of one clock.
func (o Offsets) Of(id int) time.Duration {
	switch id {
	case unix.CLOCK_MONOTONIC:
		return o.Monotonic
	case unix.CLOCK_BOOTTIME, unix.CLOCK_BOOTTIME_ALARM:
		return o.Boot
	default:
		return 0
	}
}

// Resume gives the offsets with which no clock is behind the reading, from when the helper's clocks are delay past now.
// The reading's monotonic clock must be at delay or more, since no clock can be negative.
func (r Reading) Resume(now Reading, delay time.Duration) Offsets {
	exact := r.Monotonic - now.Monotonic
	// NTP steers the monotonic clock and not the raw one, and the coarse one lags by a varying amount.
	leap := min(max(0, r.Raw-now.Raw-exact, r.Coarse-now.Coarse-exact), maxDrift)
	// With whole ticks, a start time that the helper reads converts exactly to what the sandbox reads.
	boot := r.Boot - now.Boot + leap - delay
	whole := boot.Truncate(Tick)
	if whole < boot {
		whole += Tick
	}
	return Offsets{Monotonic: exact + leap - delay, Boot: whole}
}

// BootedAt is the btime of /proc/stat: the second of the wall clock at which the boot clock was zero.
func (o Offsets) BootedAt() int64 {
	return int64((Read(unix.CLOCK_REALTIME) - Read(unix.CLOCK_BOOTTIME) - o.Boot) / time.Second)
}
