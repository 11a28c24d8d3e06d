package log

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"
)

const tookKey = "took"

// Record is plain data, so that it can cross the helper's socket and the C API.
type Record struct {
	Time    time.Time
	Level   slog.Level
	Program string // empty for the engine
	Sandbox string // empty unless it is about one
	// Message has the attributes too, as name=value.
	Message string
	Took    time.Duration // zero unless it is a step
}

// handler flattens slog's records.
type handler struct{ attributes []slog.Attr }

func (handler) Enabled(_ context.Context, level slog.Level) bool { return level >= Level() }

func (h handler) WithAttrs(more []slog.Attr) slog.Handler {
	return handler{slices.Concat(h.attributes, more)}
}

func (h handler) WithGroup(string) slog.Handler { return h }

func (h handler) Handle(ctx context.Context, given slog.Record) error {
	record := Record{Time: given.Time, Level: given.Level, Sandbox: Sandbox(ctx)}
	var message strings.Builder
	if message.WriteString(given.Message); record.Sandbox != "" {
		message.WriteString(" sandbox=" + record.Sandbox)
	}
	given.AddAttrs(h.attributes...)
	for attribute := range given.Attrs {
		text := attribute.Value.String()
		if attribute.Key == tookKey && attribute.Value.Kind() == slog.KindDuration {
			record.Took = attribute.Value.Duration()
			text = fmt.Sprintf("%.3fms", record.Took.Seconds()*1000)
		} else if strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' }) {
			text = fmt.Sprintf("%q", text) // a workload chooses the names of its files, and must not forge a line
		}
		message.WriteString(" " + attribute.Key + "=" + text)
	}
	record.Message = message.String()
	Emit(record)
	return nil
}
