package blocks

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
)

// A program's index has only the blocks that it has met. To meet those of a directory that another program has
// stored, it looks under a few keys that similar directories are likely to have in common. A hint there names the
// newest and the oldest tree that had the key. No hint is trusted: a block is shared only once it has been compared.

const (
	sketchKeys  = 4
	similarHint = "like-"
)

// Sketch picks the keys of a directory. It is a weighted MinHash, so the chance that two directories share a key
// is about the share of their bytes that lie in files of the same path and rough size.
type Sketch struct {
	// Bytes is the size of all the files.
	Bytes int64
	picks []pick // the lowest scores, in order
}

type pick struct {
	score float64
	key   uint64
}

// PathKey gives the key of a name in the directory with that key. The top has 0.
func PathKey(dir uint64, name string) uint64 {
	hash := fnv.New64a()
	hash.Write(binary.LittleEndian.AppendUint64(nil, dir))
	hash.Write([]byte(name))
	return hash.Sum64()
}

// Add notes a file, by its PathKey.
func (s *Sketch) Add(path uint64, size int64) {
	if size == 0 {
		return
	}
	s.Bytes += size
	key := rand.NewPCG(path, uint64(bits.Len64(uint64(size)))).Uint64()
	added := pick{-math.Log(float64(key>>11+1)/(1<<53)) / float64(size), key}
	if at, _ := slices.BinarySearchFunc(s.picks, added, func(a, b pick) int { return cmp.Compare(a.score, b.score) }); at < sketchKeys {
		s.picks = slices.Insert(s.picks, at, added)[:min(len(s.picks)+1, sketchKeys)]
	}
}

// PutSimilar lets put share the blocks of similar directories, and later programs share those of the tree that it gives.
func (w *Writer) PutSimilar(sketch *Sketch, put func() (Ref, error)) (Ref, error) {
	oldest, met := map[string]Ref{}, map[Ref]bool{}
	for _, pick := range sketch.picks {
		hint := fmt.Sprintf("%s%016x", similarHint, pick.key)
		oldest[hint] = Ref{}
		for _, root := range readHint(w.vault.path(hintsDir, hint)) {
			if _, known := met[root]; !known {
				met[root] = w.meet(root)
			}
			if met[root] {
				oldest[hint] = root
			}
		}
	}
	root, err := put()
	for hint, older := range oldest {
		if older.IsZero() || older == root {
			w.leaveHint(hint, root)
		} else {
			w.leaveHint(hint, root, older)
		}
	}
	return root, err
}

// meet adds a tree's blocks to the index, and reports whether its tables are whole. Their writer may not have synced
// them, so this program will.
func (w *Writer) meet(root Ref) bool {
	if _, err := w.Block(root); err != nil {
		return false
	}
	v := w.vault
	return nil == w.visit(root, func(ref Ref) bool {
		known, is := v.index[ref.sum]
		if is && (known == ref || w.isWhole(known)) {
			return false
		}
		v.index[ref.sum], v.unsynced[ref.segment] = ref, true
		return true
	})
}

func (r *Reader) isWhole(ref Ref) bool {
	_, err := r.Block(ref)
	return err == nil
}
