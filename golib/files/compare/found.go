package compare

import (
	"container/heap"
	"slices"
	"strings"

	"deltabox/golib/api"
	"deltabox/golib/fault"
)

// maxContents bounds both sides of all the changes together, since they are held in memory.
const maxContents = 512 << 20

type change struct {
	api.Change
	form api.Form
	size int64
}

// found is the changes so far.
type found struct {
	changes largestFirst
	size    int64
	leftOut []string
}

// makeRoom says whether a change of that size can be added. It leaves out the largest if it may, and otherwise fails.
func (f *found) makeRoom(path string, size int64, mayLeaveOut bool) (bool, error) {
	for f.size+size > maxContents {
		if !mayLeaveOut {
			return false, fault.New(fault.TooLarge,
				"the changed files exceed %d MiB, at %s: name large ones in .gitignore, and download them instead", maxContents>>20, path)
		}
		if len(f.changes) == 0 || f.changes[0].size <= size {
			f.leftOut = append(f.leftOut, path)
			return false, nil
		}
		largest := heap.Pop(&f.changes).(change)
		f.size, f.leftOut = f.size-largest.size, append(f.leftOut, largest.Path)
	}
	return true, nil
}

func (f *found) add(c change) {
	f.size += c.size
	heap.Push(&f.changes, c)
}

func (f *found) sorted() api.Diff {
	slices.SortFunc(f.changes, func(a, b change) int { return strings.Compare(a.Path, b.Path) })
	slices.Sort(f.leftOut)
	diff := api.Diff{LeftOut: f.leftOut}
	for _, c := range f.changes {
		diff.Changes, diff.Forms = append(diff.Changes, c.Change), append(diff.Forms, c.form)
	}
	return diff
}

// largestFirst is a heap.Interface.
type largestFirst []change

func (h largestFirst) Len() int           { return len(h) }
func (h largestFirst) Less(i, j int) bool { return h[i].size > h[j].size }
func (h largestFirst) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *largestFirst) Push(c any)        { *h = append(*h, c.(change)) }

func (h *largestFirst) Pop() any {
	end := len(*h)
	last := (*h)[end-1]
	*h = slices.Delete(*h, end-1, end)
	return last
}
