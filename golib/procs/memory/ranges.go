package memory

import (
	"slices"
	"sort"
)

// Range is a stretch of addresses.
type Range struct {
	Start int `stored:"Start"`
	End   int `stored:"End"`
}

// Size is the length in bytes.
func (r Range) Size() int { return r.End - r.Start }

func (r Range) shifted(by int) Range { return Range{r.Start + by, r.End + by} }

func total(ranges []Range) (size int) {
	for _, r := range ranges {
		size += r.Size()
	}
	return size
}

// extend appends a range that lies above the others.
func extend(ranges []Range, next Range) []Range {
	if last := len(ranges) - 1; last >= 0 && ranges[last].End == next.Start {
		ranges[last].End = next.End
		return ranges
	}
	return append(ranges, next)
}

// joined sorts ranges in place, and makes one of those that meet.
func joined(ranges []Range) []Range {
	slices.SortFunc(ranges, func(a, b Range) int { return a.Start - b.Start })
	kept := ranges[:0]
	for _, r := range ranges {
		if last := len(kept) - 1; last >= 0 && kept[last].End >= r.Start {
			kept[last].End = max(kept[last].End, r.End)
		} else {
			kept = append(kept, r)
		}
	}
	return kept
}

// above leaves out those of sorted ranges that end at or below an address.
func above(ranges []Range, address int) []Range {
	return ranges[sort.Search(len(ranges), func(i int) bool { return ranges[i].End > address }):]
}

// meets reports whether sorted ranges have any address of another.
func meets(ranges []Range, other Range) bool {
	rest := above(ranges, other.Start)
	return len(rest) > 0 && rest[0].Start < other.End
}

// within cuts ranges down to the parts that lie in allowed, which is sorted.
func within(ranges, allowed []Range) (kept []Range) {
	for _, r := range ranges {
		for rest := above(allowed, r.Start); len(rest) > 0 && rest[0].Start < r.End; rest = rest[1:] {
			kept = append(kept, Range{max(r.Start, rest[0].Start), min(r.End, rest[0].End)})
		}
	}
	return kept
}

// without gives what is left of ranges when sorted ones are taken away.
func without(ranges, removed []Range) (kept []Range) {
	for _, r := range ranges {
		for rest := above(removed, r.Start); len(rest) > 0 && rest[0].Start < r.End; rest = rest[1:] {
			if rest[0].Start > r.Start {
				kept = append(kept, Range{r.Start, rest[0].Start})
			}
			r.Start = rest[0].End
		}
		if r.Start < r.End {
			kept = append(kept, r)
		}
	}
	return kept
}

// firstFree gives the lowest address, from start on, at which sorted ranges leave room.
func firstFree(taken []Range, start, size int) int {
	for rest := above(taken, start); len(rest) > 0 && rest[0].Start < start+size; rest = rest[1:] {
		start = rest[0].End
	}
	return start
}
