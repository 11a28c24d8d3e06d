package object

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"weak"

	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/sys/threads"
	"deltabox/golib/sys/userfault"
)

const (
	// markFrom is the size below which comparing shared memory costs less than marking it.
	markFrom = 2 << 20
	// mostMarked is the number of mappings from which scanning them all costs as much as comparing.
	mostMarked = 48
)

// Tracker passes from a generation's restore to each Capture of it, so that these cost what has changed. Nil tracks nothing.
// Its methods need the generation stopped or dead.
type Tracker struct {
	// Permit lets a task call userfaultfd(2) until done is called.
	Permit func(task int) (done func())
	// Report hears how many bytes of a file were read, or written.
	Report func(step string, bytes int64)

	files   map[any]*tracked
	markers map[int]*marker // by host PID
	init    int
}

// tracked is what is known of a file that no layer holds, or else of a descriptor.
type tracked struct {
	// base is its last record, until that is freed.
	base weak.Pointer[contents]
	// marked has all its mappings, if it still equals base wherever the writable ones have marks.
	marked []trackedMapping
	// own is set if a restore made it, and no process has a descriptor of it.
	own *reusable

	watches *watchIndex
	info    *os.File // its fdinfo
}

func (file *tracked) close() {
	file.own.close()
	if file.info != nil {
		file.info.Close()
	}
}

type trackedMapping struct {
	procfs.Mapping
	pid      int
	mayWrite bool
}

// trackedMappingOf leaves out the protection, whose changes keep the marks.
func trackedMappingOf(pid, start, size, offset int, mayWrite bool) trackedMapping {
	return trackedMapping{procfs.Mapping{Start: start, End: start + size, Offset: offset}, pid, mayWrite}
}

// The keys of Tracker.files.
type (
	memoryKey  uint64 // an inode
	segmentKey int    // an id
	deletedKey string // a path, which may mislead: its base only saves memory
)

func (t *Tracker) fileOf(key any) *tracked {
	if t == nil {
		return &tracked{}
	}
	if t.files == nil {
		t.files, t.markers = map[any]*tracked{}, map[int]*marker{}
	}
	if t.files[key] == nil {
		t.files[key] = &tracked{}
	}
	return t.files[key]
}

func (t *Tracker) report(step string, bytes int64) {
	if t != nil && t.Report != nil {
		t.Report(step, bytes)
	}
}

// review stops trusting the marks that may have missed a write. leaders has every live process.
func (t *Tracker) review(leaders []*ptrace.Task) {
	for pid, m := range t.markers {
		var sound, current bool
		if at := slices.IndexFunc(leaders, func(leader *ptrace.Task) bool { return leader.ID == pid }); at >= 0 {
			sound, current = m.review(leaders[at])
		}
		if !current {
			m.close()
			delete(t.markers, pid)
		}
		for _, file := range t.files {
			if !sound && slices.ContainsFunc(file.marked, func(m trackedMapping) bool { return m.pid == pid && m.mayWrite }) {
				file.marked = nil
			}
		}
	}
}

func (scope *Scope) leaders() (all []*ptrace.Task) {
	for _, p := range scope.Processes {
		all = append(all, p.Task)
	}
	return all
}

// startTracking comes before anything is read.
func (c *capturer) startTracking() {
	switch t := c.scope.Tracker; {
	case t == nil:
	case c.scope.ForCRIU: // it refuses a mapping that has a userfaultfd
		t.forget(func(any) bool { return true })
	default:
		c.tracker, t.init = t, c.scope.Init.ID
		t.review(c.scope.leaders())
	}
}

// finishTracking forgets the files that have gone.
func (c *capturer) finishTracking() {
	if c.tracker != nil {
		c.tracker.forget(func(key any) bool { return c.shared[seenKey{key}] == nil })
	}
}

type seenKey struct{ key any }

func (t *Tracker) forget(isGone func(key any) bool) {
	needed := map[int]bool{}
	maps.DeleteFunc(t.files, func(key any, file *tracked) bool {
		if isGone(key) {
			file.close()
			return true
		}
		for _, m := range file.marked {
			needed[m.pid] = true
		}
		return false
	})
	maps.DeleteFunc(t.markers, func(pid int, m *marker) bool {
		if !needed[pid] {
			m.close()
		}
		return !needed[pid]
	})
}

// track records a file through read, which it tells what is stale.
func (c *capturer) track(key any, s *source, into *contents, read func(*tracked, *reading) error) error {
	c.shared[seenKey{key}] = true
	file := c.tracker.fileOf(key)
	var mappings []trackedMapping
	for _, m := range s.mappings {
		mappings = append(mappings, trackedMappingOf(m.owner.Task.ID, m.Start, m.Size(), m.Offset, m.mayWrite))
	}
	// Through a descriptor a process can write, or map the file for a while, and leave no trace.
	_, isDeleted := key.(deletedKey)
	markable := c.tracker != nil && s.open == nil && !isDeleted && canBeMarked(mappings)
	r := &reading{base: file.base.Value(), stale: everywhere, others: c.set.stored}
	var unmarked []spans
	if r.base == nil {
		r.base = &contents{}
	} else if markable && file.marked != nil && slices.Equal(file.marked, mappings) {
		r.stale, unmarked = file.findWritten()
	}
	file.marked = nil
	if err := read(file, r); err != nil {
		return err
	}
	*into, file.base = r.contents, weak.Make(into)
	c.tracker.report("checkpoint.contents", r.bytesRead)
	if markable {
		c.tracker.mark(file, c.scope.leaders(), mappings, into, unmarked)
	}
	return c.count(into)
}

// endOf gives the offset up to which a file is mapped.
func endOf(mappings []trackedMapping) (end int64) {
	for _, m := range mappings {
		end = max(end, spanOf(m.Mapping).end)
	}
	return end
}

// canBeMarked is false if a mapping could grow in place over a part that another has, write there, and shrink again.
func canBeMarked(mappings []trackedMapping) bool {
	if len(mappings) > mostMarked {
		return false
	}
	end := endOf(mappings)
	return end >= markFrom && userfault.CanTrack() && !slices.ContainsFunc(mappings, func(m trackedMapping) bool {
		return m.mayWrite && spanOf(m.Mapping).end < end && !slices.ContainsFunc(mappings, func(next trackedMapping) bool {
			return next.pid == m.pid && next.mayWrite && next.Start == m.End && int64(next.Offset) == spanOf(m.Mapping).end
		})
	})
}

// findWritten gives what may have been written, and what has no marks in each mapping.
func (file *tracked) findWritten() (written spans, unmarked []spans) {
	unmarked = make([]spans, len(file.marked))
	for i, m := range file.marked {
		if m.mayWrite {
			unmarked[i] = spans{spanOf(m.Mapping)}
		}
	}
	_ = threads.Spread(len(unmarked), 1, func(i int) error {
		if m := file.marked[i]; m.mayWrite {
			unmarked[i] = unmarked[i].without(stillMarked(m.pid, m.Mapping))
		}
		return nil
	})
	for _, parts := range unmarked {
		written = written.union(parts)
	}
	return written, unmarked
}

// mark has the kernel show what is written from now on to a file that equals a record. unmarked is from findWritten, or nil.
// Windows of zeros get no marks, which would take page tables however large and empty the file is.
func (t *Tracker) mark(file *tracked, leaders []*ptrace.Task, mappings []trackedMapping, data *contents, unmarked []spans) {
	for _, m := range mappings {
		if m.mayWrite && t.markers[m.pid] == nil {
			done := t.Permit(m.pid)
			made := newMarker(leaders[slices.IndexFunc(leaders, func(leader *ptrace.Task) bool { return leader.ID == m.pid })])
			if done(); made == nil {
				return
			}
			t.markers[m.pid] = made
		}
	}
	filled := data.windows()
	err := threads.Spread(len(mappings), 1, func(i int) error {
		m, parts := mappings[i], filled
		if !m.mayWrite {
			return nil
		}
		if unmarked != nil {
			parts = unmarked[i].without(unmarked[i].without(filled))
		}
		return t.markers[m.pid].mark(m.Mapping, parts)
	})
	if err == nil {
		file.marked = mappings
	}
}

// Resume ends the pause of a Capture that has succeeded. Its forks of the processes are then not taken for their own.
func (t *Tracker) Resume(leaders []*ptrace.Task) {
	if t == nil {
		return
	}
	for _, leader := range leaders {
		if m := t.markers[leader.ID]; m != nil {
			_ = m.arm(leader) // or else it seems to have forked
		}
	}
	t.stampSegments()
}

// noteRestored tells the tracker of a file that has just been made. If there are mappings, no process has a descriptor of it.
func (r *rebuilder) noteRestored(key any, data *contents, mappings []trackedMapping) {
	t := r.scope.Tracker
	file := t.fileOf(key)
	file.base = weak.Make(data)
	if t != nil && canBeMarked(mappings) {
		// As Capture will find them.
		order := func(pid int) int {
			return slices.IndexFunc(r.scope.Processes, func(p *Process) bool { return p.Task.ID == pid })
		}
		slices.SortFunc(mappings, func(a, b trackedMapping) int { return cmp.Or(order(a.pid)-order(b.pid), a.Start-b.Start) })
		t.init = r.scope.Init.ID
		t.mark(file, r.scope.leaders(), mappings, data, nil)
	}
}
