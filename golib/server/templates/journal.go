package templates

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"time"
)

// The limits of what one build's commands write. The build's own lines are always kept.
const maxLogBytes, maxLogLines, maxLine = 1 << 20, 10_000, 4096

type logEntry struct {
	Time    time.Time `json:"timestamp"`
	Level   string    `json:"level"`
	Message string    `json:"message"`
	Step    string    `json:"step"`
}

// journal is a build's log. It is safe for concurrent use.
type journal struct {
	mu           sync.Mutex // guards the rest
	entries      []logEntry
	step         string // "base", a number from 1, or "finalize"
	line         []byte // that has not ended yet
	bytes, lines int
}

// begin starts the next step.
func (j *journal) begin(step, format string, values ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.flush()
	j.step = step
	j.add("info", fmt.Sprintf(format, values...))
}

// end gives the last step.
func (j *journal) end(level, message string) (step string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.flush()
	j.add(level, message)
	return j.step
}

func (j *journal) add(level, message string) {
	j.entries = append(j.entries, logEntry{time.Now().UTC(), level, message, j.step})
}

func (j *journal) isFull() bool { return j.bytes >= maxLogBytes || j.lines >= maxLogLines }

// Write takes the output of commands.
func (j *journal) Write(data []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for rest := data; len(rest) > 0 && !j.isFull(); {
		piece, _, ends := bytes.Cut(rest[:min(len(rest), maxLine-len(j.line))], []byte("\n"))
		if j.line, rest = append(j.line, piece...), rest[len(piece):]; ends {
			rest = rest[1:]
		}
		if ends || len(j.line) == maxLine {
			j.flush()
		}
	}
	return len(data), nil
}

func (j *journal) flush() {
	if len(j.line) == 0 {
		return
	}
	j.add("info", strings.TrimSuffix(string(j.line), "\r"))
	if j.bytes, j.lines, j.line = j.bytes+len(j.line), j.lines+1, j.line[:0]; j.isFull() {
		j.add("warn", fmt.Sprintf("The log has its limit of %d MiB or %d lines, and leaves out the rest of the output", maxLogBytes>>20, maxLogLines))
	}
}

// read gives entries that never change.
func (j *journal) read() []logEntry {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.entries
}
