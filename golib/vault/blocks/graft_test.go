package blocks

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

// Equal trees have equal roots, since the vault keeps each block once.
func TestAKeptTreeEqualsOneWrittenWhole(t *testing.T) {
	v, chance := open(t, t.TempDir()), rand.New(rand.NewPCG(1, 2))
	for round := range 60 {
		old, starts := pages{}, []int64{0, 60, 4000, 1 << 18, 1 << 35}
		for _, start := range starts {
			for index := range chance.Int64N(300) * chance.Int64N(2) {
				old[start+index] = uint64(index % 7)
			}
		}
		cuts := []int64{0, 1 << 40}
		for range chance.IntN(8) {
			cuts = append(cuts, starts[chance.IntN(len(starts))]+chance.Int64N(5)*chance.Int64N(65))
		}
		slices.Sort(cuts)
		cuts = slices.Compact(cuts)
		root, wanted := old.write(v).Ref, pages{}
		made := must(v.Write(context.Background(), func(w *Writer) (_ Ref, err error) {
			tree := w.NewTree()
			for i := 1; i < len(cuts) && err == nil; i++ {
				if from, to := cuts[i-1], cuts[i]; chance.IntN(3) > 0 {
					part := maps.Clone(old)
					maps.DeleteFunc(part, func(index int64, _ uint64) bool { return index < from || index >= to })
					maps.Copy(wanted, part)
					err = tree.Keep(root, from, to)
				} else {
					wanted[from], err = 100, tree.Put(from, block(100))
				}
			}
			if err != nil {
				return Ref{}, err
			}
			return tree.Finish()
		}))
		if whole := wanted.write(v); made.Ref != whole.Ref {
			t.Fatalf("round %d, cut at %v: the root is %v, not %v", round, cuts, made.Ref, whole.Ref)
		}
	}
}
