// Package log is the log of the engine and of its helper, on log/slog.
//
// Steps are at the debug level. A warning is a failure that no call can report, and an error is a panic.
// Log no secret: no command, code, variable, header, URL or content of a file.
package log

import (
	"context"
	"log/slog"
	"time"
)

// Logger takes the sandbox's id from the context of each record.
var Logger = slog.New(handler{})

type sandboxKey struct{}

// WithSandbox gives a context whose records are about a sandbox.
func WithSandbox(ctx context.Context, id string) context.Context {
	return context.WithValue(ctx, sandboxKey{}, id)
}

// Sandbox is the id in a context, or empty.
func Sandbox(ctx context.Context) string {
	id, _ := ctx.Value(sandboxKey{}).(string)
	return id
}

// Step begins a step. What it gives logs the step, with its time and with the error that it is pointed to, if any:
//
//	defer log.Step(ctx, "seal")(&err)
func Step(ctx context.Context, name string, attributes ...slog.Attr) func(*error) {
	if Level() > slog.LevelDebug {
		return func(*error) {}
	}
	start := time.Now()
	return func(err *error) {
		attributes = append(attributes, slog.Duration(tookKey, time.Since(start)))
		if err != nil && *err != nil {
			attributes = append(attributes, slog.Any("error", *err))
		}
		Logger.LogAttrs(ctx, slog.LevelDebug, name, attributes...)
	}
}

// Failure warns of background work that has failed. It does nothing if err is nil.
func Failure(ctx context.Context, work string, err error) {
	if err != nil {
		Logger.LogAttrs(ctx, slog.LevelWarn, work+" failed", slog.Any("error", err))
	}
}
