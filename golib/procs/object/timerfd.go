package object

import (
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/clock"
	"deltabox/golib/sys/procfs"
)

func init() {
	kinds = append(kinds, kind{claims: func(d *descriptor) bool { return d.isAnonymous("[timerfd]") }, capture: captureTimer})
}

// setTicks is TFD_IOC_SET_TICKS.
const setTicks = 0x40085400

// timer is a timerfd. A relative one keeps the time that it had left, and an absolute one its deadline on the sandbox's clock.
type timer struct {
	clock   int             `stored:"clock"`
	flags   int             `stored:"flags"`
	setting unix.ItimerSpec `stored:"setting"`
	ticks   uint64          `stored:"ticks"` // expirations that nobody has read
}

// dueTimers is the key under which a capture has waited for the timers that were due.
type dueTimers struct{}

func captureTimer(c *capturer, d *descriptor) (object, error) {
	t := &timer{clock: int(d.info.Number("clockid", 10)), flags: int(d.info.Number("settime flags", 8))}
	offset, err := t.offsetIn(c.scope)
	if err != nil {
		return nil, err
	}
	if err := t.read(d, offset); err != nil {
		return nil, err
	}
	if !isZero(t.setting.Value) || isZero(t.setting.Interval) && t.ticks > 0 {
		return t, nil
	}
	// The kernel shows no time left for a disarmed timer, and for one whose interrupt is on the way.
	c.lastly = append(c.lastly, func() error {
		if _, err := once(c.shared, dueTimers{}, func() (bool, error) { return true, deliverDueTimers() }); err != nil {
			return fmt.Errorf("tell whether a timerfd of %s is armed: %w", d.owner, err)
		}
		err := t.read(d, offset)
		if isZero(t.setting.Value) && !isZero(t.setting.Interval) && t.ticks > d.info.Number("ticks", 10) {
			t.setting.Value.Nsec = 1 // it has ticked, and is due again
			return errors.Join(err, t.fixDeadline(offset))
		}
		return err
	})
	return t, nil
}

func isZero(value unix.Timespec) bool { return value == unix.Timespec{} }

// offsetIn is how far the deadline's clock is ahead of the helper's. The kernel reckons by that of whoever sets the timer.
func (t *timer) offsetIn(scope *Scope) (time.Duration, error) {
	if t.flags&unix.TFD_TIMER_ABSTIME == 0 {
		return 0, nil
	}
	offsets, err := clock.OffsetsOf(scope.Init.ID)
	return offsets.Of(t.clock), err
}

// shifted never gives zero, which would disarm a timer.
func shifted(deadline unix.Timespec, by time.Duration) unix.Timespec {
	step := unix.NsecToTimespec(int64(by))
	const second = 1e9
	nanoseconds := deadline.Nsec + step.Nsec
	sum := unix.Timespec{Sec: deadline.Sec + step.Sec + nanoseconds/second, Nsec: nanoseconds % second}
	if sum.Sec < 0 || isZero(sum) {
		return unix.Timespec{Nsec: 1}
	}
	return sum
}

// read takes the setting and the ticks at one instant of a timer that goes on running.
func (t *timer) read(d *descriptor, offset time.Duration) error {
	for range 3 {
		// A periodic timer that has expired counts its further ticks only when it is asked.
		if err := unix.TimerfdGettime(d.local(), &t.setting); err != nil {
			return fmt.Errorf("read a timerfd of %s: %w", d.owner, err)
		}
		info, err := procfs.ReadFields(self, "fdinfo/"+strconv.Itoa(d.local()))
		if err != nil {
			return fmt.Errorf("read a timerfd of %s: %w", d.owner, err)
		}
		t.ticks = info.Number("ticks", 10)
		if isZero(t.setting.Value) || info.Text("it_value") != "(0, 0)" {
			break
		}
	}
	return t.fixDeadline(offset)
}

// fixDeadline turns the time that an absolute timer has left into its deadline.
func (t *timer) fixDeadline(offset time.Duration) error {
	left := t.setting.Value
	if t.flags&unix.TFD_TIMER_ABSTIME == 0 || isZero(left) {
		return nil
	}
	var now unix.Timespec
	if err := unix.ClockGettime(int32(t.clock), &now); err != nil {
		return fmt.Errorf("read clock %d: %w", t.clock, err)
	}
	t.setting.Value = shifted(left, time.Duration(now.Nano())+offset)
	return nil
}

// deliverDueTimers returns once every timer that is due now has fired. A timer waits on the CPU that armed it, and
// a CPU's interrupt fires all that are due there, so this takes a short sleep on each.
func deliverDueTimers() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, wanted, all unix.CPUSet
	if err := unix.SchedGetaffinity(0, &before); err != nil {
		return err
	}
	defer func() { _ = unix.SchedSetaffinity(0, &before) }()
	wanted.Fill() // the workload may have left the CPUs that it inherited; the kernel keeps those of the cpuset
	if err := errors.Join(unix.SchedSetaffinity(0, &wanted), unix.SchedGetaffinity(0, &all)); err != nil {
		return err
	}
	for cpu := 0; all.Count() > 0; cpu++ {
		if !all.IsSet(cpu) {
			continue
		}
		all.Clear(cpu)
		var one unix.CPUSet
		one.Set(cpu)
		if err := unix.SchedSetaffinity(0, &one); err != nil {
			return err
		}
		for errors.Is(unix.Nanosleep(&unix.Timespec{Nsec: 20_000}, nil), unix.EINTR) {
			continue
		}
	}
	return nil
}

func (t *timer) rebuild(r *rebuilder) (int, error) {
	offset, err := t.offsetIn(r.scope)
	if err != nil {
		return -1, err
	}
	fd, err := unix.TimerfdCreate(t.clock, unix.TFD_CLOEXEC)
	if err != nil {
		return -1, fmt.Errorf("make a timerfd: %w", err)
	}
	r.atWake(t, func(fd int) error { return t.arm(fd, offset) })
	return fd, nil
}

func (t *timer) arm(fd int, offset time.Duration) error {
	setting := t.setting
	if !isZero(setting.Value) {
		setting.Value = shifted(setting.Value, -offset)
	}
	if err := unix.TimerfdSettime(fd, t.flags, &setting, nil); err != nil {
		return fmt.Errorf("set a timerfd: %w", err)
	}
	if t.ticks == 0 {
		return nil
	}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), setTicks, uintptr(unsafe.Pointer(&t.ticks))); errno != 0 {
		return fmt.Errorf("set a timerfd's ticks: %w", errno)
	}
	return nil
}
