// Package call is an operation in flight: it can be polled, watched through a descriptor, cancelled or abandoned.
package call

import (
	"context"
	"sync"
	"time"

	"deltabox/golib/fault"
)

// Forever is the timeout that never passes.
const Forever time.Duration = -1

// ErrCancelled ends a call that stopped because it was asked to.
var ErrCancelled = fault.New(fault.Cancelled, "the call was cancelled")

// Discarder is a result that holds something, which must be given up if nobody collects it.
type Discarder interface{ Discard() }

// Piece is streamed output.
type Piece struct {
	Stderr bool
	Data   []byte
}

// Event is a piece of output or, when Done, the end of the call.
type Event[T any] struct {
	Piece
	Done  bool
	Value T
	Err   error
}

// Call is safe for concurrent use. Finish and Stream run no hook of the producer's, so it may hold its own locks.
type Call[T any] struct {
	ended func()

	mu            sync.Mutex // guards the rest
	end           Event[T]
	pieces        []Piece
	backlog       int           // bytes in pieces
	changed       chan struct{} // made by a waiter, closed by the next change
	readiness     readiness
	cancel        func()
	attend        func()
	step          func(*error)
	cancelled     bool
	moved, toMove int64
	collected     bool // the result has been handed out, or never will be
}

// New makes a call for its producer to finish. ended, which may be nil, runs once it has.
func New[T any](ended func()) *Call[T] { return &Call[T]{ended: ended} }

// Finished makes a call that has already ended.
func Finished[T any](value T, err error) *Call[T] {
	return &Call[T]{end: Event[T]{Done: true, Value: value, Err: err}}
}

// Failed makes a call that has already failed.
func Failed[T any](err error) *Call[T] { return &Call[T]{end: Event[T]{Done: true, Err: err}} }

// Progress is told how many bytes have been moved, and will be in all.
type Progress = func(done, total int64)

// Go makes a call of work, which may report its progress. ended is as for New.
func Go[T any](ended func(), work func(context.Context, Progress) (T, error)) *Call[T] {
	c := New[T](ended)
	return c.Go(func(ctx context.Context) (T, error) { return work(ctx, c.SetProgress) })
}

// Go finishes the call with the outcome of work, whose context ends when the call is cancelled.
func (c *Call[T]) Go(work func(context.Context) (T, error)) *Call[T] {
	ctx, cancel := context.WithCancel(context.Background())
	c.OnCancel(cancel)
	fault.Go(func() {
		defer cancel()
		c.Finish(work(ctx))
	}, c.Fail)
	return c
}

// OnCancel sets what Cancel does. Set it before the call is handed out.
func (c *Call[T]) OnCancel(cancel func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cancel = cancel
}

// OnWait gives the first waiter a brief job to do before it sleeps: watching for the answer on its own thread.
func (c *Call[T]) OnWait(attend func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.attend = attend
}

// LogAs takes what log.Step gave, and ends that step with the call, before anyone can see the end.
func (c *Call[T]) LogAs(step func(*error)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.step = step; c.end.Done {
		step(&c.end.Err)
	}
}

// SetProgress says how many bytes have been moved, and will be in all.
func (c *Call[T]) SetProgress(done, total int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.moved, c.toMove = done, total
}

// Progress gives what SetProgress was last told.
func (c *Call[T]) Progress() (done, total int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.moved, c.toMove
}

// Fail ends the call with an error.
func (c *Call[T]) Fail(err error) { c.Finish(*new(T), err) }

// Finish ends the call, unless it has ended. A Discarder must be passed with no lock held.
func (c *Call[T]) Finish(value T, err error) {
	c.mu.Lock()
	first := !c.end.Done
	wanted := first && !c.collected
	if first {
		if c.end = (Event[T]{Done: true, Value: value, Err: err}); c.step != nil {
			c.step(&err)
		}
		c.announce()
	}
	c.mu.Unlock()
	if !wanted && err == nil {
		discard(value)
	}
	if first && c.ended != nil {
		c.ended()
	}
}

// Stream queues a copy of data for Poll. It drops it if more than limit bytes already wait there.
func (c *Call[T]) Stream(stderr bool, data []byte, limit int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.end.Done || c.collected || c.backlog > limit {
		return
	}
	if len(c.pieces) == 0 || c.pieces[len(c.pieces)-1].Stderr != stderr {
		c.pieces = append(c.pieces, Piece{Stderr: stderr})
	}
	last := &c.pieces[len(c.pieces)-1]
	last.Data = append(last.Data, data...)
	c.backlog += len(data)
	c.announce()
}

// Poll waits for the next event, and reports false if the time runs out.
func (c *Call[T]) Poll(timeout time.Duration) (Event[T], bool) {
	var expired <-chan time.Time
	for {
		event, ready, changed, attend := c.next(timeout != 0)
		switch {
		case ready || timeout == 0:
			return event, ready
		case attend != nil:
			attend()
			continue
		case expired == nil && timeout > 0:
			expired = time.After(timeout)
		}
		select {
		case <-changed:
		case <-expired:
			return Event[T]{}, false
		}
	}
}

// Await waits for the end, and drops streamed output.
func (c *Call[T]) Await() (T, error) {
	for {
		if event, _ := c.Poll(Forever); event.Done {
			return event.Value, event.Err
		}
	}
}

// Within is Await, but cancels the call when ctx ends.
func (c *Call[T]) Within(ctx context.Context) (T, error) {
	defer context.AfterFunc(ctx, c.Cancel)()
	return c.Await()
}

// next takes an event if there is one. Otherwise it gives a waiter something to do or to sleep on.
func (c *Call[T]) next(waiting bool) (event Event[T], ready bool, changed <-chan struct{}, attend func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case len(c.pieces) > 0:
		event.Piece, c.pieces[0] = c.pieces[0], Piece{}
		c.pieces = c.pieces[1:]
		c.backlog -= len(event.Data)
		c.readiness.set(len(c.pieces) > 0 || c.end.Done)
		return event, true, nil, nil
	case c.collected:
		return Event[T]{Done: true, Err: fault.New(fault.StaleHandle, "the call has been freed")}, true, nil, nil
	case c.end.Done:
		c.collected = true
		c.readiness.close()
		event, c.end.Value = c.end, event.Value // a large one must not live as long as the producer remembers the call
		return event, true, nil, nil
	case !waiting:
		return event, false, nil, nil
	case c.attend != nil:
		attend, c.attend = c.attend, nil
		return event, false, nil, attend
	}
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	return event, false, c.changed, nil
}

// Cancel asks the producer to stop. The call still ends through Poll.
func (c *Call[T]) Cancel() {
	c.mu.Lock()
	cancel := c.cancel
	needed := cancel != nil && !c.cancelled && !c.end.Done
	c.cancelled = true
	c.mu.Unlock()
	if needed {
		cancel()
	}
}

// Abandon cancels the call, and discards its result now or when it comes.
func (c *Call[T]) Abandon() {
	c.mu.Lock()
	var uncollected any
	if !c.collected && c.end.Done && c.end.Err == nil {
		uncollected = c.end.Value
	}
	c.collected, c.pieces = true, nil
	c.announce()
	c.readiness.close()
	c.mu.Unlock()
	c.Cancel()
	discard(uncollected)
}

// Descriptor gives a new descriptor, the caller's to close, that is readable whenever Poll would not wait.
func (c *Call[T]) Descriptor() (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	fd, err := c.readiness.share()
	c.readiness.set(len(c.pieces) > 0 || c.end.Done || c.collected)
	if c.collected {
		c.readiness.close()
	}
	return fd, err
}

func (c *Call[T]) announce() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
	c.readiness.set(true)
}

func discard(value any) {
	if discarder, ok := value.(Discarder); ok {
		discarder.Discard()
	}
}
