package object

import (
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/helper/procfs"
)

func init() {
	kinds = append(kinds, kind{claims: func(d *descriptor) bool { return d.isAnonymous("[timerfd]") }, capture: captureTimer})
}

// setTicks is TFD_IOC_SET_TICKS.
const setTicks = 0x40085400

// timer is a timerfd. A relative one keeps the time that it had left, and an absolute one its deadline.
type timer struct {
	clock, flags int
	setting      unix.ItimerSpec
	ticks        uint64 // expirations that nobody has read
}

// dueTimers is the key under which a capture has waited for the timers that were due.
type dueTimers struct{}

func captureTimer(c *capturer, d *descriptor) (object, error) {
	t := &timer{clock: int(d.info.Number("clockid", 10)), flags: int(d.info.Number("settime flags", 8))}
	if err := t.read(d); err != nil {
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
		err := t.read(d)
		if isZero(t.setting.Value) && !isZero(t.setting.Interval) && t.ticks > d.info.Number("ticks", 10) {
			t.setting.Value.Nsec = 1 // it has ticked, and is due again
			return errors.Join(err, t.fixDeadline())
		}
		return err
	})
	return t, nil
}

func isZero(time unix.Timespec) bool { return time == unix.Timespec{} }

// read takes the setting and the ticks at one instant of a timer that goes on running.
func (t *timer) read(d *descriptor) error {
	for range 3 {
		// A periodic timer that has expired counts its further ticks only when it is asked.
		if err := unix.TimerfdGettime(d.local, &t.setting); err != nil {
			return fmt.Errorf("read a timerfd of %s: %w", d.owner, err)
		}
		info, err := procfs.ReadFields(self, "fdinfo/"+strconv.Itoa(d.local))
		if err != nil {
			return fmt.Errorf("read a timerfd of %s: %w", d.owner, err)
		}
		t.ticks = info.Number("ticks", 10)
		if isZero(t.setting.Value) || info.Text("it_value") != "(0, 0)" {
			break
		}
	}
	return t.fixDeadline()
}

// fixDeadline turns the time that an absolute timer has left into its deadline.
func (t *timer) fixDeadline() error {
	left := t.setting.Value
	if t.flags&unix.TFD_TIMER_ABSTIME == 0 || isZero(left) {
		return nil
	}
	var now unix.Timespec
	if err := unix.ClockGettime(int32(t.clock), &now); err != nil {
		return fmt.Errorf("read clock %d: %w", t.clock, err)
	}
	const second = 1e9
	nanoseconds := now.Nsec + left.Nsec
	t.setting.Value = unix.Timespec{Sec: now.Sec + left.Sec + nanoseconds/second, Nsec: nanoseconds % second}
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
	fd, err := unix.TimerfdCreate(t.clock, unix.TFD_CLOEXEC)
	if err != nil {
		return -1, fmt.Errorf("make a timerfd: %w", err)
	}
	return unlessFailed(fd, r.atWake(fd, t.arm))
}

func (t *timer) arm(fd int) error {
	if err := unix.TimerfdSettime(fd, t.flags, &t.setting, nil); err != nil {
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
