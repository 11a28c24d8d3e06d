package memory

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func bitsOf(ranges []Range) (set uint64) {
	for _, r := range ranges {
		set |= 1<<r.End - 1<<r.Start
	}
	return set
}

func TestRangesActAsSets(t *testing.T) {
	chance := rand.New(rand.NewPCG(1, 2))
	some := func() (ranges []Range) {
		for range chance.IntN(6) {
			start := chance.IntN(50)
			ranges = append(ranges, Range{start, start + 1 + chance.IntN(10)})
		}
		return ranges
	}
	for range 2000 {
		loose := some()
		a, b := joined(slices.Clone(loose)), joined(some())
		start := chance.IntN(50)
		probe := Range{start, start + 3}
		free := firstFree(a, start, 3)
		if bitsOf(a) != bitsOf(loose) || bitsOf(within(a, b)) != bitsOf(a)&bitsOf(b) || bitsOf(without(a, b)) != bitsOf(a)&^bitsOf(b) ||
			meets(a, probe) != (bitsOf(a)&bitsOf([]Range{probe}) != 0) || free < start || meets(a, Range{free, free + 3}) {
			t.Fatalf("wrong for %v, %v and %v", loose, b, probe)
		}
	}
}
