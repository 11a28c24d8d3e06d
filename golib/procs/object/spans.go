package object

import (
	"cmp"
	"math"
	"slices"
)

// span is a range of a file's offsets.
type span struct{ start, end int64 }

func (s span) size() int64 { return s.end - s.start }

// spans are in order, and do not overlap.
type spans []span

// everywhere covers any file.
var everywhere = spans{{0, math.MaxInt64}}

// with adds a span that starts no lower than the last.
func (all spans) with(s span) spans {
	switch last := len(all) - 1; {
	case s.size() <= 0:
	case last >= 0 && all[last].end >= s.start:
		all[last].end = max(all[last].end, s.end)
	default:
		all = append(all, s)
	}
	return all
}

func (all spans) union(other spans) (both spans) {
	sorted := slices.Concat(all, other)
	slices.SortFunc(sorted, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	for _, s := range sorted {
		both = both.with(s)
	}
	return both
}

func (all spans) without(other spans) (rest spans) {
	for _, s := range all {
		for ; len(other) > 0 && other[0].start < s.end; other = other[1:] {
			rest, s.start = rest.with(span{s.start, other[0].start}), max(s.start, other[0].end)
			if other[0].end > s.end {
				break
			}
		}
		rest = rest.with(s)
	}
	return rest
}

// within gives the parts that lie in a span.
func (all spans) within(bounds span) (parts spans) {
	first, _ := slices.BinarySearchFunc(all, bounds.start, func(s span, start int64) int { return cmp.Compare(s.end, start) })
	for _, s := range all[first:] {
		if s.start >= bounds.end {
			break
		}
		parts = parts.with(span{max(s.start, bounds.start), min(s.end, bounds.end)})
	}
	return parts
}

func (all spans) size() (bytes int64) {
	for _, s := range all {
		bytes += s.size()
	}
	return bytes
}
