package call_test

import (
	"context"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/api/call"
	"deltabox/golib/fault"
)

type resource struct{ discarded int }

func (r *resource) Discard() { r.discarded++ }

func TestOnlyUncollectedResultsAreDiscarded(t *testing.T) {
	var early, late, collected resource
	c := call.New[*resource](nil)
	c.Abandon()
	c.Finish(&early, nil)

	c = call.Finished(&late, nil)
	c.Abandon()
	c.Abandon()

	c = call.Finished(&collected, nil)
	if value, err := c.Await(); value != &collected || err != nil {
		t.Fatalf("got %v, %v", value, err)
	}
	c.Abandon()
	if early.discarded != 1 || late.discarded != 1 || collected.discarded != 0 {
		t.Fatalf("discards: %v, %v, %v", early, late, collected)
	}
}

func TestDescriptorIsReadableWhenPollWouldNotWait(t *testing.T) {
	c := call.New[int](nil)
	fd, err := c.Descriptor()
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(fd)
	expect := func(want bool) call.Event[int] {
		t.Helper()
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		event, happened := c.Poll(0)
		if (n == 1) != want || happened != want {
			t.Fatalf("readable: %d, event: %t, want %t", n, happened, want)
		}
		return event
	}
	expect(false)
	c.Stream(false, []byte("a"), 10)
	c.Stream(false, []byte("b"), 10)
	c.Stream(true, []byte("c"), 10)
	c.Stream(true, []byte("beyond the limit"), 2)
	if first, second := expect(true), expect(true); string(first.Data) != "ab" || string(second.Data) != "c" || !second.Stderr {
		t.Fatalf("got %+v and %+v", first, second)
	}
	expect(false)
	c.Finish(1, nil)
	if !expect(true).Done {
		t.Fatal("the call has not ended")
	}
}

func TestWorkCanBeCancelledAndMayPanic(t *testing.T) {
	c := call.New[any](nil).Go(func(ctx context.Context) (any, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	})
	if _, happened := c.Poll(time.Millisecond); happened {
		t.Fatal("the call ended by itself")
	}
	c.Cancel()
	if _, err := c.Await(); !fault.Is(err, fault.Cancelled) {
		t.Fatalf("got %v", err)
	}
	_, err := call.New[any](nil).Go(func(context.Context) (any, error) { panic("broken") }).Await()
	if !fault.Is(err, fault.Internal) {
		t.Fatalf("got %v", err)
	}
}
