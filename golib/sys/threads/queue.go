package threads

import (
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
)

const (
	// niceness is mild, because a starved thread may hold a lock of the kernel or of Go that a caller needs.
	niceness = 5
	// maxBacklog is where a queue stops yielding: beyond it, work starts at once and at full priority.
	maxBacklog = 256
)

// Queue does work that nobody waits for, on one thread that yields the processor.
type Queue struct {
	jobs chan func()

	mu      sync.Mutex
	idle    *sync.Cond
	pending int
	closed  bool
}

// NewQueue starts the thread.
func NewQueue() *Queue {
	queue := &Queue{jobs: make(chan func(), maxBacklog)}
	queue.idle = sync.NewCond(&queue.mu)
	dedicate(func() {
		// A batch thread never preempts the one that woke it.
		_ = unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_BATCH, Nice: niceness}, 0)
		for work := range queue.jobs {
			queue.run(work)
		}
	})
	return queue
}

// Add returns at once. It reports false, and drops the work, if the queue is closed.
func (q *Queue) Add(work func()) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return false
	}
	q.pending++
	select {
	case q.jobs <- work:
	default:
		fault.Go(func() { q.run(work) }, nil)
	}
	return true
}

// Do waits for the work's turn and its outcome.
func (q *Queue) Do(work func() error) error {
	done := make(chan error, 1)
	if !q.Add(func() { done <- guarded(work) }) {
		return errClosed
	}
	return <-done
}

func (q *Queue) run(work func()) {
	_ = guarded(func() error { work(); return nil }) // a panic is logged
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.pending--; q.pending == 0 {
		q.idle.Broadcast()
	}
}

// Wait returns once the queue is empty.
func (q *Queue) Wait() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.pending > 0 {
		q.idle.Wait()
	}
}

// Close finishes the work that is queued, and ends the thread.
func (q *Queue) Close() {
	q.Wait()
	q.mu.Lock()
	q.closed = true
	close(q.jobs)
	q.mu.Unlock()
	q.Wait()
}
