package log

import (
	"cmp"
	"fmt"
	"log/slog"
	"math"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Variable names the level from which records go to standard error.
const Variable = "DELTABOX_LOG"

// Off is a level that no record has.
const Off slog.Level = math.MaxInt32

type reader struct {
	level slog.Level
	take  func(Record)
}

var (
	present atomic.Pointer[reader]
	printed atomic.Pointer[slog.Level]
)

// SetReader sends the records from a level on to take, which must not log.
func SetReader(level slog.Level, take func(Record)) { present.Store(&reader{level, take}) }

// SetPrinted takes the value of Variable.
func SetPrinted(name string) error {
	if name == "" {
		printed.Store(nil)
		return nil
	}
	level, known := map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warning": slog.LevelWarn, "error": slog.LevelError}[name]
	if !known {
		return fmt.Errorf("%s must be debug, info, warning or error, not %q", Variable, name)
	}
	printed.Store(&level)
	return nil
}

// printedFrom lets no warning vanish in a program that does not read the log.
func printedFrom() slog.Level {
	if level := printed.Load(); level != nil {
		return *level
	} else if present.Load() == nil {
		return slog.LevelWarn
	}
	return Off
}

// Level is the lowest that anyone wants.
func Level() slog.Level {
	if r := present.Load(); r != nil {
		return min(r.level, printedFrom())
	}
	return printedFrom()
}

// Emit passes on a record of this program's or of a helper's.
func Emit(record Record) {
	if record.Level >= printedFrom() {
		// os.Stderr would end the host with SIGPIPE if nobody reads it.
		_, _ = unix.Write(unix.Stderr, fmt.Appendf(nil, "%s %s deltabox.%s: %s\n",
			record.Time.UTC().Format("2006-01-02T15:04:05.000000Z"), record.Level, cmp.Or(record.Program, "engine"), record.Message))
	}
	if r := present.Load(); r != nil && record.Level >= r.level {
		r.take(record)
	}
}
