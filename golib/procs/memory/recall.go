package memory

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
)

// uncounted stands for a size that only smaps would give, and that may be more than zero.
const uncounted = 1

// Recall gives mappings from ReadMaps the flags that they had in last, as ReadSmaps would. No advice may have been
// given since. It reports false, with the mappings half done, if there is one that last does not account for.
//
// A mapping that is still tracked is the one that was, since a new one is not and a moved one ceases to be.
func (t *Tracker) Recall(pid int, maps []procfs.Mapping, last *Space) bool {
	if !last.hasAllFlags {
		return false
	}
	pagemap, err := procfs.Open(pid, "pagemap", unix.O_RDONLY)
	if err != nil {
		return false
	}
	defer unix.Close(pagemap)
	for i := range maps {
		m := &maps[i]
		if !isOrdinary(*m) {
			continue
		}
		olds := last.overlapping(Range{m.Start, m.End})
		if len(olds) == 0 {
			return false
		}
		old := &olds[0]
		m.Flags, m.Private, m.Clean, m.Joint = old.Flags, uncounted, uncounted, uncounted
		tracked := (old.isWorthTracking() || old.isTracked()) && pageScan{onlyTracked: true}.run(pagemap, Range{m.Start, m.Start + pageSize}, func(Range, int) {}) == nil
		switch {
		case tracked && !old.isTracked():
			m.Flags += "uw "
		case tracked:
		case !t.isLike(m, old):
			return false
		default:
			m.Flags = strings.Replace(m.Flags, " uw ", " ", 1)
		}
	}
	return true
}

// isLike reports that a mapping which is not tracked has the flags of an old one, even if it has been made again.
func (t *Tracker) isLike(m *procfs.Mapping, old *region) bool {
	if m.Start != old.Start || m.Path != old.Path || m.Offset != old.Offset || old.isWorthTracking() || old.isTracked() {
		return false
	}
	if old.Has("dp") { // which no other anonymous memory refuses
		return m.End == old.End && t.fd.Watch(m.Start, m.Size()) != nil
	}
	return !slices.ContainsFunc([]string{"dc", "wf", "hg", "nh", "dd", "mg", "sr", "rr"}, old.Has)
}
