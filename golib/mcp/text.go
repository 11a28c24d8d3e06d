package mcp

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// maxText is the bytes of output or of a file in one reply. Clients begin to cut or refuse at about 10,000 tokens.
const maxText = 24_000

var newline = []byte("\n")

func isText(data []byte) bool { return utf8.Valid(data) && bytes.IndexByte(data, 0) < 0 }

// readable writes NUL, and each byte that is not UTF-8, as \xNN.
func readable(data []byte) string {
	var text strings.Builder
	for len(data) > 0 {
		r, size := utf8.DecodeRune(data)
		if r == 0 || r == utf8.RuneError && size == 1 {
			fmt.Fprintf(&text, `\x%02x`, data[0])
		} else {
			text.Write(data[:size])
		}
		data = data[size:]
	}
	return text.String()
}

// fitting counts the bytes at one end of data that take no more than room once they are readable, in whole characters.
func fitting(data []byte, room int, fromEnd bool) (count int) {
	for count < len(data) {
		r, size := utf8.DecodeRune(data[count:])
		if fromEnd {
			r, size = utf8.DecodeLastRune(data[:len(data)-count])
		}
		if room -= size; r == 0 || r == utf8.RuneError && size == 1 {
			room -= len(`\x00`) - size
		}
		if room < 0 {
			break
		}
		count += size
	}
	return count
}

// shorten keeps the start and the end of long output, in whole lines unless that would waste much of the room.
// howToGet, which may be nil, is asked what to say of the rest.
func shorten(output []byte, howToGet func() string) string {
	if fitting(output, maxText, false) == len(output) {
		return readable(output)
	}
	const slack = 1000
	from, to := fitting(output, maxText/2, false), len(output)-fitting(output, maxText/2, true)
	if i := bytes.LastIndexByte(output[:from], '\n'); i >= 0 && from-i < slack {
		from = i + 1
	}
	if i := bytes.IndexByte(output[to-1:], '\n'); i >= 0 && i < slack {
		to += i
	}
	gap := fmt.Sprintf("%d bytes are left out here, in lines %d to %d.",
		to-from, 1+bytes.Count(output[:from], newline), 1+bytes.Count(output[:to-1], newline))
	if howToGet != nil {
		gap += " " + howToGet()
	}
	return endLine(readable(output[:from])) + "[" + gap + "]\n" + readable(output[to:])
}

func endLine(text string) string {
	if text == "" || strings.HasSuffix(text, "\n") {
		return text
	}
	return text + "\n"
}

// lines are part of the arguments of each tool that gives a page of a longer text.
type lines struct {
	First int `json:"start_line,omitempty" jsonschema:"the first line to give, counted from 1"`
	Last  int `json:"end_line,omitempty" jsonschema:"the last line to give; default: as many as fit"`
}

// page gives as many of the lines as fit, and says how to go on.
func (l lines) page(text []byte) (*reply, error) {
	first := max(l.First, 1)
	if l.First < 0 || l.Last != 0 && l.Last < first {
		return nil, errors.New("lines count from 1, and end_line cannot be below start_line")
	}
	var total, from, to int // from and to are offsets
	for line := range bytes.Lines(text) {
		if total++; total < first {
			from += len(line)
		}
		if l.Last == 0 || total <= l.Last {
			to += len(line)
		}
	}
	if first > total {
		return nil, fmt.Errorf("start_line is %d, but there are only %d lines", first, total)
	}
	shown, isCut := text[from:to], false
	if size := fitting(shown, maxText, false); size < len(shown) {
		wholeLines := bytes.LastIndexByte(shown[:size], '\n') + 1
		if isCut = wholeLines == 0; !isCut {
			size = wholeLines
		}
		shown = shown[:size]
	}
	last := first + bytes.Count(shown[:len(shown)-1], newline)
	r := new(reply).text(readable(shown))
	if isCut {
		r.note("Line %d is cut after %d bytes. Use `run` to see the rest of it.", first, len(shown))
	}
	if last < total {
		r.note("Lines %d to %d of %d. Go on with start_line=%d.", first, last, total, last+1)
	} else if first > 1 {
		r.note("Lines %d to %d of %d.", first, last, total)
	}
	if !isText(shown) {
		r.note(escapesNote)
	}
	return r, nil
}

const escapesNote = `Bytes that are not UTF-8 text are shown as \xNN.`
