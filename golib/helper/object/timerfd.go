package object

import (
	"fmt"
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

func captureTimer(_ *capturer, d *descriptor) (object, error) {
	t := &timer{clock: int(d.info.Number("clockid", 10)), flags: int(d.info.Number("settime flags", 8))}
	if err := t.read(d); err != nil {
		return nil, fmt.Errorf("read a timerfd of %s: %w", d.owner, err)
	}
	if left := t.setting.Value; t.flags&unix.TFD_TIMER_ABSTIME != 0 && left != (unix.Timespec{}) {
		var now unix.Timespec
		if err := unix.ClockGettime(int32(t.clock), &now); err != nil {
			return nil, fmt.Errorf("read clock %d: %w", t.clock, err)
		}
		const second = 1e9
		nanoseconds := now.Nsec + left.Nsec
		t.setting.Value = unix.Timespec{Sec: now.Sec + left.Sec + nanoseconds/second, Nsec: nanoseconds % second}
	}
	return t, nil
}

// read takes the setting and the ticks at one instant of a timer that goes on running.
func (t *timer) read(d *descriptor) error {
	isRunning := func(info procfs.Fields) bool { return info.Text("it_value") != "(0, 0)" }
	for range 3 {
		// A periodic timer that has expired counts its further ticks only when it is asked.
		if err := unix.TimerfdGettime(d.local, &t.setting); err != nil {
			return err
		}
		info, err := procfs.ReadFields(self, "fdinfo/"+strconv.Itoa(d.local))
		if err != nil {
			return err
		}
		t.ticks = info.Number("ticks", 10)
		if isRunning(info) {
			break
		}
		if t.setting.Value == (unix.Timespec{}) {
			if isRunning(d.info) && t.ticks == 0 { // it is due, and its interrupt is on the way
				t.setting.Value.Nsec = 1
			}
			break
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
