package object

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ptrace"
)

func init() {
	kinds = append(kinds, kind{claims: func(d *descriptor) bool { return d.isAnonymous("[eventfd]") }, capture: captureCounter})
}

// counter is an eventfd.
type counter struct {
	count     uint64 `stored:"count"`
	semaphore bool   `stored:"semaphore"`
}

func captureCounter(_ *capturer, d *descriptor) (object, error) {
	e := &counter{count: d.info.Number("eventfd-count", 16)}
	if shown := d.info.Text("eventfd-semaphore"); shown != "" {
		e.semaphore = shown == "1"
		return e, nil
	}
	var err error
	e.semaphore, err = countsByOnes(d.local(), e.count)
	return e, err
}

// countsByOnes finds an eventfd's mode by trying it, for fdinfo has it only from Linux 6.5. No call can block.
func countsByOnes(fd int, count uint64) (bool, error) {
	var err error
	take := func() (value uint64) {
		_, failure := unix.Read(fd, ptrace.Bytes(&value))
		err = errors.Join(err, failure)
		return value
	}
	held := count
	if count < 2 {
		held += 2
		if err := addToCounter(fd, 2); err != nil {
			return false, err
		}
	}
	taken := take()
	if held -= taken; held > count {
		held -= take()
	}
	return taken == 1, errors.Join(err, addToCounter(fd, count-held))
}

func addToCounter(fd int, value uint64) error {
	if value == 0 {
		return nil
	}
	if _, err := unix.Write(fd, ptrace.Bytes(&value)); err != nil {
		return fmt.Errorf("set an eventfd: %w", err)
	}
	return nil
}

func (e *counter) rebuild(*rebuilder) (int, error) {
	flags := unix.EFD_CLOEXEC
	if e.semaphore {
		flags |= unix.EFD_SEMAPHORE
	}
	fd, err := unix.Eventfd(0, flags)
	if err != nil {
		return -1, fmt.Errorf("make an eventfd: %w", err)
	}
	return unlessFailed(fd, addToCounter(fd, e.count))
}
