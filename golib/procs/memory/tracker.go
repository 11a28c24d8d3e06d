package memory

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ptrace"
	"deltabox/golib/sys/userfault"
)

// trackFrom is the size below which comparing a mapping costs less than tracking it.
const trackFrom = 16 * pageSize

// Tracker has the kernel note which anonymous pages a process writes. Nil is one that tracks nothing.
type Tracker struct{ fd userfault.FD }

// NewTracker gives nil if the kernel cannot track. The process is left with no descriptor of it.
func NewTracker(leader *ptrace.Task) *Tracker {
	inside, err := leader.Do("track writes", unix.SYS_USERFAULTFD, unix.O_CLOEXEC|userfault.UserModeOnly)
	if err != nil {
		return nil
	}
	fd, err := leader.Take(inside)
	if _ = leader.CloseAll([]int{inside}); err != nil {
		return nil
	}
	t := &Tracker{userfault.FD(fd)}
	if t.fd.TrackWrites() != nil {
		t.Close()
		return nil
	}
	return t
}

// Close ends the tracking.
func (t *Tracker) Close() {
	if t != nil {
		unix.Close(int(t.fd))
	}
}

// Reset counts the pages of the surveyed process as unwritten. A page that it fails on only looks written.
func (t *Tracker) Reset(s *Space) {
	if t == nil {
		return
	}
	for i := range s.regions {
		r := &s.regions[i]
		if isFileBacked(r.Mapping) || r.Private < trackFrom || r.Has("gd") || !r.isTracked() && t.fd.Watch(r.Start, r.Size()) != nil {
			continue
		}
		// Only pages that exist: the mark of any other would look like a page in swap.
		for _, run := range r.written {
			_ = t.fd.Protect(run.Start, run.Size())
		}
	}
}

// A mapping that has been moved is no longer tracked, but until Linux 6.13 its pages keep their marks.
func (r *region) isTracked() bool { return r.Has("uw") }

// findPrivate finds the private pages, and those of them that may have been written since Tracker.Reset.
func (r *region) findPrivate(pagemap int) (err error) {
	if !r.isTracked() {
		r.private, err = privatePages(pagemap, Range{r.Start, r.End})
		r.written = r.private
		return err
	}
	const request, written, present, swapped = 0xc0606610, 1 << 1, 1 << 3, 1 << 4 // PAGEMAP_SCAN, and its categories
	type run struct {
		Range
		categories int
	}
	runs := make([]run, 512)
	scan := struct {
		size, flags, start, end, walkEnd               int
		runs                                           *run
		capacity, most, inverted, all, anyOf, reported int
	}{end: r.End, walkEnd: r.Start, runs: &runs[0], capacity: len(runs), anyOf: present | swapped, reported: written}
	scan.size = int(unsafe.Sizeof(scan))
	for scan.walkEnd < r.End {
		scan.start = scan.walkEnd
		n, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(pagemap), request, uintptr(unsafe.Pointer(&scan)))
		if errno != 0 {
			return fmt.Errorf("scan pagemap: %w", errno)
		}
		for _, found := range runs[:n] {
			if r.private = extend(r.private, found.Range); found.categories != 0 {
				r.written = extend(r.written, found.Range)
			}
		}
	}
	return nil
}
