package patch

import (
	"cmp"
	"context"
	"slices"

	"github.com/aymanbagabas/go-udiff/lcs"
)

// edit replaces the old lines from Start to End with the new lines from ReplStart to ReplEnd.
type edit = lcs.Diff

// The library finds the shortest diff if it has fewer than searchDepth lines. Otherwise it works inwards from both
// ends, and leaves the middle as one edit. It panics if it is given mostLines.
const searchDepth, mostLines = 100, 1 << 25

// findEdits gives the edits in order, with a common line between any two.
func findEdits(ctx context.Context, before, after []string) ([]edit, error) {
	whole := edit{End: len(before), ReplEnd: len(after)}
	pending := split(before, after, whole)
	if size(pending...) < searchDepth {
		return pending, nil
	}
	if gaps := betweenUniqueLines(before, after); len(gaps) > 1 {
		pending = gaps
	}
	var edits []edit
	for len(pending) > 0 {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		next := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if pieces := split(before, after, next); size(pieces...) < searchDepth || size(pieces...) == size(next) {
			edits = append(edits, pieces...)
		} else {
			pending = append(pending, pieces...)
		}
	}
	slices.SortFunc(edits, func(a, b edit) int { return cmp.Compare(a.Start, b.Start) })
	return edits, nil
}

func size(edits ...edit) (lines int) {
	for _, e := range edits {
		lines += e.End - e.Start + e.ReplEnd - e.ReplStart
	}
	return lines
}

// split takes common lines out of an edit.
func split(before, after []string, e edit) []edit {
	for e.Start < e.End && e.ReplStart < e.ReplEnd && before[e.Start] == after[e.ReplStart] {
		e.Start, e.ReplStart = e.Start+1, e.ReplStart+1
	}
	for e.Start < e.End && e.ReplStart < e.ReplEnd && before[e.End-1] == after[e.ReplEnd-1] {
		e.End, e.ReplEnd = e.End-1, e.ReplEnd-1
	}
	switch {
	case size(e) == 0:
		return nil
	case e.Start == e.End || e.ReplStart == e.ReplEnd || size(e) >= mostLines:
		return []edit{e}
	}
	pieces := lcs.DiffLines(before[e.Start:e.End], after[e.ReplStart:e.ReplEnd])
	for i, p := range pieces {
		pieces[i] = edit{Start: e.Start + p.Start, End: e.Start + p.End, ReplStart: e.ReplStart + p.ReplStart, ReplEnd: e.ReplStart + p.ReplEnd}
	}
	return pieces
}

// betweenUniqueLines keeps the most lines that each side has once and in the same order, as a patience diff does, and
// gives the gaps around them, even empty ones. This finds what lies beyond a long insertion or a moved block.
func betweenUniqueLines(before, after []string) []edit {
	type line struct {
		count, place [2]int
		previous     *line
	}
	lines := make(map[string]*line)
	for side, texts := range [][]string{before, after} {
		for i, text := range texts {
			if side == 0 && lines[text] == nil {
				lines[text] = &line{}
			}
			if l := lines[text]; l != nil {
				l.count[side]++
				l.place[side] = i
			}
		}
	}
	ends := []*line{{place: [2]int{-1, -1}}} // for each length, the chain that ends earliest in the new text
	for _, text := range before {
		if l := lines[text]; l.count == [2]int{1, 1} {
			length, _ := slices.BinarySearchFunc(ends, l, func(a, b *line) int { return cmp.Compare(a.place[1], b.place[1]) })
			l.previous = ends[length-1]
			if length == len(ends) {
				ends = append(ends, nil)
			}
			ends[length] = l
		}
	}
	var gaps []edit
	next := [2]int{len(before), len(after)}
	for l := ends[len(ends)-1]; l != nil; l, next = l.previous, l.place {
		gaps = append(gaps, edit{Start: l.place[0] + 1, End: next[0], ReplStart: l.place[1] + 1, ReplEnd: next[1]})
	}
	return gaps
}
