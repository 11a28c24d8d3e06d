package procsd

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"deltabox/golib/log"
	"deltabox/golib/sys/ptrace"
)

func warnings() *log.Queue {
	queue := &log.Queue{}
	log.SetReader(slog.LevelWarn, queue.Put)
	return queue
}

func TestAGenerationWarnsOnceOfEachRealFailure(t *testing.T) {
	queue, g := warnings(), &generation{}
	g.logAs(log.WithSandbox(context.Background(), "abc"))
	g.logAs(context.Background())
	for _, err := range []error{nil, errClosed, fmt.Errorf("stop: %w", ptrace.ErrGone), unix.EIO, unix.EMFILE} {
		g.warn("moving", err)
	}
	g.ended.Store(true)
	g.warn("other work", unix.EIO)
	if got := queue.Take(); len(got) != 1 || got[0].Sandbox != "abc" || !strings.Contains(got[0].Message, unix.EIO.Error()) {
		t.Errorf("got %+v", got)
	}
}

func TestAPanicWhileMemoryIsFilledKeepsNobodyWaiting(t *testing.T) {
	records := make(chan log.Record, 1)
	log.SetReader(slog.LevelWarn, func(record log.Record) { records <- record })
	s, r := &Service{}, &restore{ctx: context.Background(), filling: &filling{}}
	s.background.changed.L, s.lazy.filling.changed.L = &s.background.mu, &s.lazy.filling.mu
	released := false
	r.fillInBackground(s, func() { panic("boom") }, func() { released = true })
	r.filling.Wait()
	s.lazy.filling.wait()
	s.background.wait()
	if got := <-records; got.Level != slog.LevelError || !strings.Contains(got.Message, "boom") || !released {
		t.Errorf("released %v, and got %+v", released, got)
	}
}
