package memory

import (
	"cmp"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/sys/userfault"
)

// heapFrom is the least of a heap that is tracked. A new mapping does not merge with a tracked one, so tracking
// each small growth would add a mapping at each checkpoint.
const heapFrom = 64 * pageSize

// Tracker has the kernel note which private pages a process writes. Nil is one that tracks nothing.
type Tracker struct{ fd userfault.FD }

// NewTracker gives nil if it fails.
func NewTracker(leader *ptrace.Task) *Tracker {
	fd, err := userfault.TrackWrites(leader)
	if err != nil {
		return nil
	}
	return &Tracker{fd}
}

// Close ends the tracking.
func (t *Tracker) Close() {
	if t != nil {
		unix.Close(int(t.fd))
	}
}

// A mapping that has been moved is no longer tracked, but until Linux 6.13 its pages keep their marks.
func (r *region) isTracked() bool { return r.Has("uw") }

// IsTracked is false after an exec, which leaves a tracker behind with the old memory.
func (s *Space) IsTracked() bool {
	for i := range s.regions {
		if s.regions[i].isTracked() {
			return true
		}
	}
	return false
}

// isWorthTracking leaves out what is only read of a file, whose pages the kernel would then map one at a time.
func (r *region) isWorthTracking() bool {
	if r.file != nil {
		return (r.Private > 0 && r.Private != uncounted || r.Prot&unix.PROT_WRITE != 0) && r.Prot&unix.PROT_EXEC == 0
	}
	return !r.isOrphaned() && !r.Has("dp") && (r.Path != "[heap]" || r.Size() >= heapFrom)
}

// Start counts as unwritten the pages of a stopped process that has just been given the memory of a space.
func (t *Tracker) Start(pid int, s *Space) error {
	var spans []Range
	for i := range s.regions {
		if s.regions[i].isWorthTracking() {
			spans = extend(spans, s.regions[i].span())
		}
	}
	pagemap, err := procfs.Open(pid, "pagemap", unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(pagemap)
	for _, span := range spans {
		_ = t.fd.Watch(span.Start, span.Size()) // or else its pages are compared
	}
	return pageScan{flags: userfault.Mark}.run(pagemap, Range{0, userEnd}, func(Range, int) {})
}

// Scan finds the private pages of a surveyed process, and which of them are as they were in last. That is the space
// of the tracker's last Scan or Start, or nil if it is lost. All count as unwritten from now on.
func (t *Tracker) Scan(pid int, s, last *Space) error {
	pagemap, err := procfs.Open(pid, "pagemap", unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(pagemap)
	for i := range s.regions {
		r := &s.regions[i]
		tracked := t != nil && (r.isTracked() || r.isWorthTracking() && t.fd.Watch(r.Start, r.Size()) == nil)
		switch {
		case r.isOrphaned():
			r.private = []Range{r.span()}
		case r.Private == 0 || r.Has("dp"): // droppable memory holds the state of getrandom(), which must not be replayed
		case t != nil:
			err = r.scan(pid, pagemap, tracked, last)
		default:
			r.private, err = privatePages(pagemap, r.span())
		}
		if r.Private = total(r.private); err != nil {
			return err
		}
	}
	s.descendFrom(last)
	return nil
}

func (r *region) scan(pid, pagemap int, mark bool, last *Space) (err error) {
	var marked, absent []Range
	if r.file == nil && r.isTracked() && r.Size() >= 2*hugePageSize && reportsEmptyEntries() {
		if marked, err = r.findMarked(pagemap, last); err != nil {
			return err
		}
	}
	all := pageScan{skipFiles: r.file != nil}
	if mark {
		all.flags = userfault.Mark
	}
	r.private = slices.Clone(marked)
	for _, span := range without([]Range{r.span()}, marked) {
		err = cmp.Or(err, all.run(pagemap, span, func(run Range, categories int) {
			if r.private = append(r.private, run); categories&userfault.Swapped != 0 && r.file != nil {
				absent = append(absent, run)
			} else if categories&userfault.Written == 0 {
				marked = append(marked, run)
			}
		}))
	}
	r.private, marked = joined(r.private), joined(marked)
	if err == nil && len(absent) > 0 {
		err = r.findPrivateAgain(pid, pagemap, absent)
	}
	if r.isTracked() {
		// A restore's huge page brings zeros, and marks, to addresses that had no page.
		for _, old := range last.overlapping(r.span()) {
			r.unwritten = append(r.unwritten, within(marked, old.private)...)
		}
	}
	return err
}

// findPrivateAgain first reads the pages that seem to be in swap. In a file's mapping, a page that is dropped
// leaves its mark behind, which looks the same.
func (r *region) findPrivateAgain(pid, pagemap int, absent []Range) error {
	memory, err := procfs.Open(pid, "mem", unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(memory)
	var lost []Range
	for _, run := range absent {
		for address := run.Start; address < run.End; address += pageSize {
			if n, _ := unix.Pread(memory, make([]byte, 1), int64(address)); n != 1 { // the file has shrunk
				lost = extend(lost, Range{address, address + pageSize})
			}
		}
	}
	private, err := privatePages(pagemap, r.span())
	r.private = without(private, lost)
	return err
}
