// Package output keeps a bounded part of what a program prints.
package output

import "slices"

// DefaultLimit is how many bytes of a stream are kept unless the caller says otherwise.
const DefaultLimit = 16 << 20

// Output is what was kept of a program's two streams.
type Output struct {
	Stdout, Stderr []byte
	Truncated      bool
}

// Capture keeps the start and the end of each stream. It never overwrites a byte, so copies share their memory.
type Capture struct {
	limit  int    `stored:"limit"`
	stdout stream `stored:"stdout"`
	stderr stream `stored:"stderr"`
}

type stream struct {
	head      []byte `stored:"head"`
	tail      []byte `stored:"tail"`
	truncated bool   `stored:"truncated"`
}

// NewCapture keeps up to limit bytes of each stream; zero is DefaultLimit.
func NewCapture(limit int) Capture {
	if limit <= 0 {
		limit = DefaultLimit
	}
	return Capture{limit: limit}
}

// Limit is how many bytes of each stream are kept.
func (c *Capture) Limit() int { return c.limit }

// Add appends to one stream.
func (c *Capture) Add(stderr bool, data []byte) {
	s := &c.stdout
	if stderr {
		s = &c.stderr
	}
	tailLimit := c.limit / 2
	fits := min(len(data), c.limit-tailLimit-len(s.head))
	s.head = append(s.head, data[:fits]...)
	s.tail = append(s.tail, data[fits:]...)
	if excess := len(s.tail) - tailLimit; excess > 0 {
		s.tail, s.truncated = s.tail[excess:], true
	}
}

// Empty reports whether there is nothing to take.
func (c *Capture) Empty() bool { return len(c.stdout.head) == 0 && len(c.stderr.head) == 0 }

// Take empties the capture.
func (c *Capture) Take() Output {
	taken := Output{
		Stdout:    append(c.stdout.head, c.stdout.tail...),
		Stderr:    append(c.stderr.head, c.stderr.tail...),
		Truncated: c.stdout.truncated || c.stderr.truncated,
	}
	*c = Capture{limit: c.limit}
	return taken
}

// Copy gives a capture that goes its own way from here.
func (c *Capture) Copy() Capture {
	return Capture{limit: c.limit, stdout: c.stdout.clipped(), stderr: c.stderr.clipped()}
}

func (s stream) clipped() stream {
	return stream{head: slices.Clip(s.head), tail: slices.Clip(s.tail), truncated: s.truncated}
}
