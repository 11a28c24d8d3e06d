package files

import (
	"context"
	"slices"

	"deltabox/golib/files/filesrpc"
)

// maxFailures is how often a run is tried. The next checkpoint makes another.
const maxFailures = 2

// startMerge starts the merge that a volume needs most, and reports whether one is under way.
// The caller holds mu, and references to the state.
func (f *Files) startMerge(ctx context.Context, of state, index int) bool {
	v := of.volumes[index]
	whole := v.stack.shortened(v.pinned)
	if slices.ContainsFunc(whole, func(l *layer) bool { return l.merging }) {
		return true
	}
	start, end := whole.nextRun(v.pinned)
	if start == end {
		return false
	}
	top := whole[start]
	into := &layer{id: f.newIDs(1), references: 1, first: whole[end-1].first, last: top.last}
	request := filesrpc.MergeRequest{
		Base: of.base.id, Volume: index, Run: whole[start:end].ids(), Below: whole[end:].ids(), Into: into.id,
	}
	used := state{base: of.base, volumes: []volume{{stack: whole[start:]}}}
	used.each(retain)
	top.merging = true
	f.background(func() {
		weight, err := filesrpc.Merge.Call(f.client.For(ctx), request)
		warn(ctx, "merge layers", err)
		f.mu.Lock()
		defer f.mu.Unlock()
		defer used.each(f.release)
		top.merging = false
		if err != nil {
			top.failures++ // a full disk, say: the stack still works as it is
			f.release(into)
			return
		}
		into.weight = weight
		top.merged = append(top.merged, into)
	})
	return true
}
