package object

import (
	"cmp"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ptrace"
)

// A workload may have as many descriptors as the helper may, in each of its processes, and many operations run at
// once. So each operation holds only a few at a time. The stopped processes hold the rest, which are borrowed on demand.

// descriptorLimit is the hard RLIMIT_NOFILE of the helper, which each process of a restore starts with.
var descriptorLimit = sync.OnceValue(func() int {
	limit := unix.Rlimit{Max: 1 << 20}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int(limit.Max)
})

// atOnce is how many descriptors an operation gathers before it lets them go. The kernel also counts those that a
// user has in flight against the sender's limit.
func atOnce() int { return min(max(descriptorLimit()/128, 16), ptrace.MaxRights) }

// borrowed is the helper's copies of descriptors of stopped processes.
type borrowed struct {
	copies map[remoteFD]int
	// failure is the first in taking one. It must fail the operation, since a call on -1 may pass for an answer.
	failure error
}

type remoteFD struct {
	task *ptrace.Task
	fd   int
}

// borrow gives a descriptor that lasts until the next trim, or -1.
func (b *borrowed) borrow(task *ptrace.Task, fd int) int {
	if local, held := b.copies[remoteFD{task, fd}]; held {
		return local
	}
	local, err := task.Take(fd)
	if err != nil {
		b.failure = cmp.Or(b.failure, err)
		return -1
	}
	if b.copies == nil {
		b.copies = map[remoteFD]int{}
	}
	b.copies[remoteFD{task, fd}] = local
	return local
}

// trim closes the copies if they are many. Call it in every loop over descriptions, where none is in use.
func (b *borrowed) trim() error {
	if len(b.copies) >= atOnce() {
		b.giveBack()
	}
	return b.failure
}

func (b *borrowed) giveBack() {
	for _, local := range b.copies {
		unix.Close(local)
	}
	clear(b.copies)
}

func noPause() error { return nil }

// forEach gives a loop that calls pause, which may close borrowed descriptors, before each turn.
func forEach[T any](pause func() error, all []T, work func(T) error) func() error {
	return func() error {
		for _, one := range all {
			if err := pause(); err != nil {
				return err
			}
			if err := work(one); err != nil {
				return err
			}
		}
		return nil
	}
}
