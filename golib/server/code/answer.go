package code

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
)

const (
	// gatheringTime is how long output waits for more. Programs expect a print, and mostly a quick cell, as one message.
	gatheringTime = 50 * time.Millisecond
	// longestOutput bounds the text of one message.
	longestOutput = 256 << 10
	// silence is how long a client goes without a line, since Node's gives up on a quiet answer.
	silence = 15 * time.Second
)

// line is a message that is neither a result nor an error.
type line struct {
	Type  string    `json:"type"`
	Text  string    `json:"text,omitempty"`
	Time  time.Time `json:"timestamp,omitzero"`
	Count uint64    `json:"execution_count,omitempty"`
}

// answer is the JSON lines of one execution. A write fails only if the client has gone, which cancels the code.
type answer struct {
	w              http.ResponseWriter
	buffered       *bufio.Writer
	begun          bool
	stdout, stderr output
	received       uint64 // bytes of both
}

// output is what has not been sent of a stream.
type output struct {
	name   string
	unsent []byte
}

func newAnswer(w http.ResponseWriter) *answer {
	return &answer{w: w, buffered: bufio.NewWriter(w), stdout: output{name: "stdout"}, stderr: output{name: "stderr"}}
}

// relay passes on a call's output until its end. The engine reads on however slow the client is, and keeps a bounded part.
func (a *answer) relay(run *call.Call[api.Result]) (api.Result, error) {
	// A refusal that comes at once can still have a status.
	due, gathering := time.Now().Add(gatheringTime), false
	for {
		event, happened := run.Poll(max(0, time.Until(due)))
		if event.Done {
			return event.Value, event.Err
		} else if happened {
			a.take(event.Piece)
		}
		switch {
		case happened && !gathering:
			due, gathering = time.Now().Add(gatheringTime), true
		case time.Now().Before(due):
		case gathering:
			a.sendOutput(wholeLines)
			a.flush()
			// The rest of a line goes next time. The start of a character waits for its end.
			if gathering = wholeLines(a.stdout.unsent)+wholeLines(a.stderr.unsent) > 0; gathering {
				due = time.Now().Add(gatheringTime)
			} else {
				due = time.Now().Add(silence)
			}
		default:
			a.send(line{Type: "keepalive"})
			a.flush()
			due = time.Now().Add(silence)
		}
	}
}

// send writes only ASCII. JavaScript's SDK decodes each packet by itself, and Python's ends a line at U+2028 too.
func (a *answer) send(message any) {
	if !a.begun {
		a.begun = true
		a.w.Header().Set("Content-Type", "application/x-ndjson")
	}
	text, _ := json.Marshal(message) // each is plain data, or JSON that has been checked
	for len(text) > 0 {
		ascii := 0
		for ascii < len(text) && text[ascii] < utf8.RuneSelf {
			ascii++
		}
		_, _ = a.buffered.Write(text[:ascii])
		character, size := utf8.DecodeRune(text[ascii:])
		if text = text[ascii+size:]; size > 0 {
			for _, unit := range utf16.AppendRune(nil, character) {
				_, _ = fmt.Fprintf(a.buffered, `\u%04x`, unit)
			}
		}
	}
	_ = a.buffered.WriteByte('\n')
}

func (a *answer) flush() {
	if !a.begun {
		a.send(line{Type: "keepalive"})
	}
	_ = a.buffered.Flush()
	_ = http.NewResponseController(a.w).Flush()
}

func (a *answer) take(piece call.Piece) {
	stream := &a.stdout
	if piece.Stderr {
		stream = &a.stderr
	}
	a.received += uint64(len(piece.Data))
	for stream.unsent = append(stream.unsent, piece.Data...); len(stream.unsent) > longestOutput; {
		a.sendStart(stream, wholeLines(stream.unsent[:longestOutput]))
	}
}

func (a *answer) sendOutput(measure func([]byte) int) {
	a.sendStart(&a.stdout, measure(a.stdout.unsent))
	a.sendStart(&a.stderr, measure(a.stderr.unsent))
}

func (a *answer) sendStart(stream *output, size int) {
	if size > 0 {
		a.send(line{Type: stream.name, Text: string(stream.unsent[:size]), Time: time.Now().UTC()})
		stream.unsent = stream.unsent[size:]
	}
}

func everything(text []byte) int { return len(text) }

// wholeLines measures the lines that have ended, or if there are none, the characters.
func wholeLines(text []byte) int {
	if last := bytes.LastIndexByte(text, '\n'); last >= 0 {
		return last + 1
	}
	for start := len(text) - 1; start >= max(0, len(text)-utf8.UTFMax); start-- {
		if utf8.RuneStart(text[start]) && !utf8.FullRune(text[start:]) {
			return start
		}
	}
	return len(text)
}

func (a *answer) notice(format string, values ...any) {
	a.send(line{Type: a.stderr.name, Text: "deltabox: " + fmt.Sprintf(format, values...) + "\n", Time: time.Now().UTC()})
}

func (a *answer) finish(result api.Result) {
	tally := result.TakeTally()
	if tally.Count > 0 {
		a.send(line{Type: "number_of_executions", Count: tally.Count})
	}
	if a.sendOutput(everything); tally.Printed > a.received {
		a.notice("%d bytes of output were dropped, since the client fell too far behind", tally.Printed-a.received)
	}
	for shown := range resultsOf(result) {
		a.send(shown)
	}
	if failure := failureOf(result); failure != nil {
		a.send(map[string]string{"type": "error", "name": failure.Name, "value": failure.Value, "traceback": failure.Traceback})
	} else if result.Exceeded != 0 {
		a.notice("%s", exceeded[result.Exceeded])
	}
	a.send(line{Type: "end_of_execution"})
	_ = a.buffered.Flush()
}
