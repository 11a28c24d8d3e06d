package memory

import (
	"math/bits"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// Each fork links every mapping to the anon_vma of each living ancestor. So in a line of checkpoints
// and rollbacks, a fork's time and kernel memory grow with the number of mappings times the depth.
// Mapping a range afresh and copying its pages cuts its links, and ends its sharing with the ancestors.
// Most mappings are tiny and are renewed often; a large one is renewed as rarely as it is large.
const (
	// RenewEvery is the depth between renewals of the smallest mappings.
	RenewEvery = 8
	// pagesPerLevel is how many pages of a mapping are worth copying to cut one level of its links.
	pagesPerLevel = 32
)

func isDue(m procfs.Mapping, depth int) bool {
	return m.Private > 0 && depth%max(RenewEvery, 1<<bits.Len(uint(m.Private/pageSize/pagesPerLevel))) == 0
}

// Renew maps afresh, in a parked process, the ranges that are due at a depth. files is its checkpoint's.
// After an error its memory is spoilt.
func Renew(task *ptrace.Task, files *Files, depth int) error {
	smaps, err := procfs.ReadSmaps(task.ID)
	if err != nil {
		return err
	}
	pagemap, err := procfs.Open(task.ID, "pagemap", unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(pagemap)
	space := &Space{}
	for _, m := range smaps {
		r := region{Mapping: m, file: files.byKey[keyOf(m)]}
		if !isOrdinary(m) || !isDue(m, depth) || isFileBacked(m) && r.file == nil || m.Has("dp") {
			continue
		}
		if r.private, err = privatePages(pagemap, Range{m.Start, m.End}); err != nil {
			return err
		}
		space.regions = append(space.regions, r)
	}
	if err := space.Keep(task.ID, nil); err != nil {
		return err
	}
	if err := task.RenewStubData(); err != nil {
		return err
	}
	return space.remap(task, &ptrace.Batch{}, func() error { return writePages(task.ID, space.pages) }, nil)
}
