package files

import (
	"slices"

	"deltabox/golib/files/filesrpc"
)

const (
	// softDepth is where merging starts. Each layer adds to the cost of a mount and of a first lookup.
	softDepth = 6
	// Until a stack is this deep, runs heavier than heavyRun are not worth their copy.
	heavyDepth = 24
	heavyRun   = 64 << 20
	// hardDepth is where a seal waits for merges.
	hardDepth = 48
	// maxDepth keeps within the kernel's 500 layers, and its one page of mount options.
	maxDepth = 400
	// fanIn is the fewest layers worth merging while there is room.
	fanIn = 4
)

// stack is a volume's layers, the newest first.
type stack []*layer

func (s stack) ids() []filesrpc.ID {
	ids := make([]filesrpc.ID, len(s))
	for i, l := range s {
		ids[i] = l.id
	}
	return ids
}

// steps is the length of the history.
func (s stack) steps() int {
	if len(s) == 0 {
		return 0
	}
	return s[0].last
}

// shortened replaces runs of layers with their merges, where none of the run is pinned.
func (s stack) shortened(pinned []filesrpc.ID) stack {
	s = slices.Clone(s)
	for i := 0; i < len(s); {
		var best *layer
		var length int
		for _, merged := range s[i].merged {
			if n := s[i:].span(merged, pinned); n > length {
				best, length = merged, n
			}
		}
		if best == nil {
			i++
		} else {
			s = slices.Replace(s, i, i+length, best)
		}
	}
	return s
}

// span counts the top layers that a merge can stand for. It is zero if the stack is cut elsewhere.
func (s stack) span(merged *layer, pinned []filesrpc.ID) int {
	for i, l := range s {
		if l.first < merged.first || slices.Contains(pinned, l.id) {
			break
		}
		if l.first == merged.first {
			return i + 1
		}
	}
	return 0
}

// nextRun chooses s[start:end] to merge, or gives an empty run.
//
// A layer joins a run only if it is no heavier than the newer ones together. So a byte is copied again
// only when its layer at least doubles, and depth grows with the logarithm of what has been written.
func (s stack) nextRun(pinned []filesrpc.ID) (start, end int) {
	if len(s) <= softDepth {
		return 0, 0
	}
	shortest := fanIn
	if len(s) >= heavyDepth {
		shortest = 2
	}
	for start := range s {
		var weight int64
		end := start
		for ; end < len(s) && !slices.Contains(pinned, s[end].id); end++ {
			next := s[end].weight
			// The first two may differ more, or a history of slowly shrinking steps would never merge.
			if end == start+1 && next > 2*weight || end > start+1 && next > weight ||
				len(s) < heavyDepth && weight+next > heavyRun {
				break
			}
			weight += next
		}
		if end-start >= shortest && s[start].failures < maxFailures {
			return start, end
		}
	}
	return 0, 0
}
