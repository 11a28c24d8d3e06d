package log_test

import (
	"context"
	"errors"
	"log/slog"
	"regexp"
	"strings"
	"testing"

	"deltabox/golib/fault"
	"deltabox/golib/log"
)

func reading(level slog.Level) *log.Queue {
	queue := &log.Queue{}
	log.SetReader(level, queue.Put)
	return queue
}

func TestAStepHasItsSandboxItsTimeAndItsErrorOnOneLine(t *testing.T) {
	queue := reading(slog.LevelDebug)
	err := errors.New("no\nroom")
	log.Step(log.WithSandbox(context.Background(), "abc"), "seal", slog.Int("files", 3))(&err)
	got := queue.Take()
	want := regexp.MustCompile(`^seal sandbox=abc files=3 took=\d+\.\d{3}ms error="no\\nroom"$`)
	if len(got) != 1 || got[0].Sandbox != "abc" || got[0].Took <= 0 || !want.MatchString(got[0].Message) {
		t.Fatalf("got %+v", got)
	}
}

func TestAPanicThatNobodyWaitsForIsLogged(t *testing.T) {
	records := make(chan log.Record, 1)
	log.SetReader(slog.LevelWarn, func(record log.Record) { records <- record })
	log.Step(context.Background(), "unwanted")(nil)
	fault.Go(func() { panic("boom") }, nil)
	if got := <-records; got.Level != slog.LevelError || !strings.Contains(got.Message, "boom") || !strings.Contains(got.Message, "log_test.go") {
		t.Fatalf("got %+v", got)
	}
}

func TestStepsDoNotCrowdOutAWarning(t *testing.T) {
	queue := reading(slog.LevelDebug)
	for range 10_005 {
		log.Step(context.Background(), "step")(nil)
	}
	log.Failure(context.Background(), "eviction", errors.New("full"))
	got := queue.Take()
	if len(got) != 10_002 || got[10_000].Message != "eviction failed error=full" || !strings.HasPrefix(got[10_001].Message, "5 records were dropped") {
		t.Fatalf("got %d records, ending in %+v", len(got), got[len(got)-2:])
	}
}
