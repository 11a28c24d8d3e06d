package memory

import (
	"iter"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

const (
	// maxPrefaulted bounds the memory that a spare copies on a guess.
	maxPrefaulted = 16 << 20
	// leastEvidence is less than any process writes once it runs at all.
	leastEvidence = 16 * pageSize
	// A prefaulted page looks written whether or not it was. Each plan leaves one page in retestEvery
	// alone, so that pages which have fallen out of use are forgotten.
	retestEvery = 64
	// learnEvery is how many checkpoints share the cost of one look.
	learnEvery = 16
	// sliceSize is how much is prefaulted between looks at whether the process is wanted.
	sliceSize = 256 << 10
)

// WorkingSets has the pages that processes used when they last ran, by PID. A sandbox shares it with its
// checkpoints and their restores. It only guides prefaulting, so a wrong guess costs only time.
type WorkingSets struct {
	mu          sync.Mutex
	byPID       map[int]*workingSet
	checkpoints int
}

type workingSet struct {
	written, read []Range
	plans         int
}

// Layout is where prefaulting is harmless: the private mappings of one process in one checkpoint.
type Layout struct {
	writable []Range `stored:"writable"`
	files    []Range `stored:"files"`
}

// LayoutOf picks those out of a process's mappings.
func LayoutOf(maps []procfs.Mapping) (layout Layout) {
	for _, m := range maps {
		if isOrdinary(m) && m.Prot&unix.PROT_WRITE != 0 {
			layout.writable = extend(layout.writable, Range{m.Start, m.End})
		}
		if isOrdinary(m) && m.Prot&unix.PROT_READ != 0 && isFileBacked(m) {
			layout.files = extend(layout.files, Range{m.Start, m.End})
		}
	}
	return layout
}

// Writable is the layout for a process that has forked but was not itself forked, and so still has its files' pages mapped.
func (l Layout) Writable() Layout { return Layout{writable: l.writable} }

// IsDue counts a checkpoint, and reports whether to Learn at it. The first follows a program's start, which is not typical.
func (w *WorkingSets) IsDue() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.checkpoints++
	return w.checkpoints%learnEvery == 2
}

// Learn notes what a process has used since its memory was last forked: a page that it alone maps
// has been written, and fork leaves the pages of files unmapped.
func (w *WorkingSets) Learn(pid, host int) {
	maps, _ := procfs.ReadMaps(host)
	pagemap, err := procfs.Open(host, "pagemap", unix.O_RDONLY)
	if err != nil {
		return
	}
	defer unix.Close(pagemap)
	layout := LayoutOf(maps)
	find := func(within []Range, mask, want uint64) (found []Range) {
		for _, r := range within {
			found, _ = findPages(found, pagemap, r, func(entry uint64) bool { return entry&mask == want })
		}
		return shortestFirst(found)
	}
	written := find(layout.writable, pagePresent|pageOfFile|pageExclusive, pagePresent|pageExclusive)
	if total(written) < leastEvidence {
		return
	}
	read := find(layout.files, pagePresent|pageOfFile, pagePresent|pageOfFile)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byPID == nil {
		w.byPID = map[int]*workingSet{}
	}
	if w.byPID[pid] == nil {
		w.byPID[pid] = &workingSet{}
	}
	w.byPID[pid].written, w.byPID[pid].read = written, read
}

// shortestFirst keeps up to maxPrefaulted. Scattered pages are an interpreter's own, and long runs are buffers.
func shortestFirst(ranges []Range) []Range {
	slices.SortStableFunc(ranges, func(a, b Range) int { return a.Size() - b.Size() })
	size := 0
	for i, r := range ranges {
		if size += r.Size(); size > maxPrefaulted {
			return ranges[:i]
		}
	}
	return ranges
}

// WrittenBytes is how much memory prefaulting a process would take.
func (w *WorkingSets) WrittenBytes(pid int) int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	if known := w.byPID[pid]; known != nil {
		return int64(total(known.written))
	}
	return 0
}

// Plan gives batches that take, in a stopped process, the page faults that it is likely to meet.
func (w *WorkingSets) Plan(pid int, layout Layout) iter.Seq[*ptrace.Batch] {
	w.mu.Lock()
	defer w.mu.Unlock()
	var known workingSet
	if w.byPID[pid] != nil {
		w.byPID[pid].plans++
		known = *w.byPID[pid]
	}
	return func(yield func(*ptrace.Batch) bool) {
		b, size := &ptrace.Batch{}, 0
		for _, r := range within(known.read, layout.files) {
			b.Try(unix.SYS_MADVISE, r.Start, r.Size(), unix.MADV_POPULATE_READ)
		}
		for _, r := range within(known.written, layout.writable) {
			for r.Start < r.End {
				cold := r.Start + (retestEvery-(r.Start/pageSize+known.plans)%retestEvery)%retestEvery*pageSize
				piece := Range{r.Start, min(cold, r.End)}
				b.Try(unix.SYS_MADVISE, piece.Start, piece.Size(), unix.MADV_POPULATE_WRITE)
				if r.Start, size = cold+pageSize, size+piece.Size(); size >= sliceSize {
					if !yield(b) {
						return
					}
					b, size = &ptrace.Batch{}, 0
				}
			}
		}
		yield(b)
	}
}
