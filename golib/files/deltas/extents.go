package deltas

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"golang.org/x/sys/unix"
)

// Extent is the bytes of a file from Start up to End.
type Extent struct {
	Start int64 `stored:"Start"`
	End   int64 `stored:"End"`
}

// Extents are in order, and none is empty or overlaps another.
type Extents []Extent

// Between gives one extent, or none if it would be empty.
func Between(start, end int64) Extents {
	if start >= end {
		return nil
	}
	return Extents{{start, end}}
}

// Bytes is how much they cover.
func (x Extents) Bytes() (bytes int64) {
	for _, e := range x {
		bytes += e.End - e.Start
	}
	return bytes
}

// extended adds an extent that starts no earlier than the last.
func (x Extents) extended(e Extent) Extents {
	if last := len(x) - 1; last >= 0 && e.Start <= x[last].End {
		x[last].End = max(x[last].End, e.End)
		return x
	}
	return append(x, e)
}

func union(sets ...Extents) (joined Extents) {
	all := slices.Concat(sets...)
	slices.SortFunc(all, func(a, b Extent) int { return cmp.Compare(a.Start, b.Start) })
	for _, e := range all {
		joined = joined.extended(e)
	}
	return joined
}

func (x Extents) within(y Extents) (both Extents) {
	for len(x) > 0 && len(y) > 0 {
		both = append(both, Between(max(x[0].Start, y[0].Start), min(x[0].End, y[0].End))...)
		if x[0].End < y[0].End {
			x = x[1:]
		} else {
			y = y[1:]
		}
	}
	return both
}

func (x Extents) without(y Extents) Extents {
	var gaps Extents
	var start int64
	for _, e := range y {
		gaps, start = append(gaps, Between(start, e.Start)...), e.End
	}
	return x.within(append(gaps, Between(start, math.MaxInt64)...))
}

// fit reports that they are well formed, and lie in a file of some size.
func (x Extents) fit(size int64) bool {
	var end int64
	for _, e := range x {
		if e.Start < end || e.End <= e.Start {
			return false
		}
		end = e.End
	}
	return end <= size
}

// dataIn gives those parts of some extents of a file that are no holes.
func dataIn(fd int, asked Extents) (Extents, error) {
	var data Extents
	var end int64
	for _, e := range asked {
		for end < e.End {
			start, err := unix.Seek(fd, max(end, e.Start), unix.SEEK_DATA)
			if errors.Is(err, unix.ENXIO) {
				return data.within(asked), nil
			}
			if err == nil {
				end, err = unix.Seek(fd, start, unix.SEEK_HOLE)
			}
			if err != nil {
				return nil, err
			}
			data = append(data, Extent{start, end})
		}
	}
	return data.within(asked), nil
}
