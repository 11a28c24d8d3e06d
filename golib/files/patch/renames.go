package patch

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"hash/crc32"
	"path"
	"slices"

	"deltabox/golib/api"
)

// These are git's defaults: how alike a rename's sides are in percent, and how many pairs are compared for that.
const leastSimilarity, mostPairs = 50, 1000 * 1000

// Renames gives the files that Text moves, in the order of their new paths.
func Renames(ctx context.Context, changes []api.Change, forms []api.Form) (renames []api.Rename, err error) {
	steps, err := stepsOf(changes, forms)
	if err == nil {
		steps, err = joinRenames(ctx, steps)
	}
	for _, s := range steps {
		if s.isRename() {
			renames = append(renames, api.Rename{OldPath: s.old.inWorkspace, NewPath: s.new.inWorkspace})
		}
	}
	return renames, err
}

// pairing has a step for each change, and which of the removals have become renames.
type pairing struct {
	steps   []step
	moved   map[int]bool
	parents map[string]bool // of all the paths
}

// joinRenames makes one step of a removal and an addition that are alike.
func joinRenames(ctx context.Context, steps []step) (joined []step, _ error) {
	p := pairing{steps, map[int]bool{}, map[string]bool{}}
	for _, s := range steps {
		for _, parent := range parents(s.new.path) {
			p.parents[parent] = true
		}
	}
	p.joinEqual(path.Base)
	p.joinEqual(func(string) string { return "" })
	if err := p.joinSimilar(ctx); err != nil {
		return nil, err
	}
	for i, s := range steps {
		if !p.moved[i] {
			joined = append(joined, s)
		}
	}
	return joined, nil
}

func (p pairing) unpaired() (removed, added []int) {
	for i, s := range p.steps {
		switch {
		case s.old.Mode == api.LinkMode && p.parents[s.old.path], s.new.Mode == api.LinkMode && p.parents[s.new.path]:
			// A rename states no mode, so `git apply` would take the files there to lie beyond a link.
		case s.new.Mode == 0 && !p.moved[i]:
			removed = append(removed, i)
		case s.old.Mode == 0:
			added = append(added, i)
		}
	}
	if len(removed) == 0 || len(added) == 0 {
		return nil, nil
	}
	return removed, added
}

func (p pairing) join(removed, added, similarity int) {
	p.steps[added].old, p.steps[added].similarity, p.moved[removed] = p.steps[removed].old, similarity, true
}

// joinEqual pairs equal contents, among the paths for which name gives the same.
func (p pairing) joinEqual(name func(path string) string) {
	type key struct {
		sum     [sha256.Size]byte
		name    string
		regular bool
	}
	keyOf := func(v version) key { return key{sha256.Sum256(v.Data), name(v.path), isRegular(v.Blob)} }
	removed, added := p.unpaired()
	sources := map[key][]int{}
	for _, i := range removed {
		k := keyOf(p.steps[i].old)
		sources[k] = append(sources[k], i)
	}
	for _, i := range added {
		if k := keyOf(p.steps[i].new); len(sources[k]) > 0 {
			p.join(sources[k][0], i, 100)
			sources[k] = sources[k][1:]
		}
	}
}

// joinSimilar pairs the files that share most, and then those that keep their name.
func (p pairing) joinSimilar(ctx context.Context) error {
	removed, added := p.unpaired()
	if len(removed)*len(added) > mostPairs {
		return nil
	}
	type share struct{ source, bytes int32 }
	sources := map[uint32][]share{}
	for source, i := range removed {
		for piece, size := range pieces(p.steps[i].old) {
			sources[piece] = append(sources[piece], share{int32(source), size})
		}
	}
	type candidate struct{ removed, added, similarity, keepsName int }
	var candidates []candidate
	for _, i := range added {
		if err := ctx.Err(); err != nil {
			return err
		}
		after, shared := p.steps[i].new, make([]int, len(removed))
		for piece, size := range pieces(after) {
			for _, s := range sources[piece] {
				shared[s.source] += int(min(size, s.bytes))
			}
		}
		for source, size := range shared {
			before := p.steps[removed[source]].old
			c := candidate{removed[source], i, size * 100 / max(len(before.Data), len(after.Data), 1), 0}
			if path.Base(before.path) == path.Base(after.path) {
				c.keepsName = 1
			}
			if c.similarity >= leastSimilarity {
				candidates = append(candidates, c)
			}
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Or(b.similarity-a.similarity, b.keepsName-a.keepsName) })
	for _, c := range candidates {
		if !p.moved[c.removed] && !p.steps[c.added].isRename() {
			p.join(c.removed, c.added, c.similarity)
		}
	}
	return nil
}

// pieces cuts a file into lines, as git does to compare two, and gives the bytes under each line's checksum.
// Links and LFS pointers have none: they are either equal or unrelated.
func pieces(v version) map[uint32]int32 {
	const longest = 64
	if !isRegular(v.Blob) || v.form&api.FormLFS != 0 {
		return nil
	}
	sizes, data := map[uint32]int32{}, v.Data
	if isText(v) {
		data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	}
	for line := range bytes.Lines(data) {
		for piece := range slices.Chunk(line, longest) {
			sizes[crc32.ChecksumIEEE(piece)] += int32(len(piece))
		}
	}
	return sizes
}
