package log

import (
	"fmt"
	"log/slog"
	"sync"
	"time"
)

// maxQueued bounds the steps that wait in a Queue, and apart from those the warnings, which no step may crowd out.
const maxQueued = 10_000

// Queue keeps records until the host asks for them. The zero value is ready.
type Queue struct {
	mu                       sync.Mutex // guards the rest
	records                  []Record
	steps, warnings, dropped int
}

// Put counts a record that it has no room for.
func (q *Queue) Put(record Record) {
	q.mu.Lock()
	defer q.mu.Unlock()
	count := &q.steps
	if record.Level >= slog.LevelWarn {
		count = &q.warnings
	}
	if *count++; *count > maxQueued {
		q.dropped++
	} else {
		q.records = append(q.records, record)
	}
}

// Empty reports that Take would give nothing.
func (q *Queue) Empty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.records) == 0
}

// Take empties the queue.
func (q *Queue) Take() []Record {
	q.mu.Lock()
	defer q.mu.Unlock()
	records := q.records
	if q.dropped > 0 {
		message := fmt.Sprintf("%d records were dropped, since nobody read the log", q.dropped)
		records = append(records, Record{Time: time.Now(), Level: slog.LevelWarn, Message: message})
	}
	q.records, q.steps, q.warnings, q.dropped = nil, 0, 0, 0
	return records
}
