package memory

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/userfault"
)

// uncounted stands for a size that only smaps would give, and that may be more than zero.
const uncounted = 1

// ReadMaps is procfs.ReadSmaps for a process that has given no advice since last, but for addresses below advised.
// smaps looks at every page, so it reads that only as far as the highest mapping that last does not account for.
// New ones are usually the lowest.
func (t *Tracker) ReadMaps(pid int, last *Space, advised int) ([]procfs.Mapping, error) {
	if t == nil || last == nil || !last.hasAllFlags {
		return procfs.ReadSmaps(pid)
	}
	maps, err := procfs.ReadMaps(pid)
	if err != nil {
		return nil, err
	}
	pagemap, err := procfs.Open(pid, "pagemap", unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer unix.Close(pagemap)
	unknown := len(maps)
	for unknown > 0 && maps[unknown-1].Start >= advised && t.recall(pagemap, &maps[unknown-1], last) {
		unknown--
	}
	if unknown == 0 {
		return maps, nil
	}
	read, err := procfs.ReadSmapsBelow(pid, maps[unknown-1].End)
	if err == nil && (len(read) < unknown || read[unknown-1].End != maps[unknown-1].End) {
		return procfs.ReadSmaps(pid) // recalling has merged two
	}
	copy(maps, read[:min(unknown, len(read))])
	return maps, err
}

// recall gives a mapping the flags that it had in last, if they can have no others now.
// One that is still tracked is the one that was, since a new one is not and a moved one ceases to be.
func (t *Tracker) recall(pagemap int, m *procfs.Mapping, last *Space) bool {
	if !isOrdinary(*m) {
		return true
	}
	olds := last.overlapping(Range{m.Start, m.End})
	if len(olds) == 0 {
		return false
	}
	old := &olds[0]
	m.Flags, m.Private, m.Clean, m.Joint = old.Flags, uncounted, uncounted, uncounted
	tracked := (old.isWorthTracking() || old.isTracked()) && pageScan{flags: userfault.OnlyWatched}.run(pagemap, Range{m.Start, m.Start + pageSize}, func(Range, int) {}) == nil
	switch {
	case tracked && !old.isTracked():
		m.Flags += "uw "
	case tracked:
	case !t.isLike(m, old):
		return false
	default:
		m.Flags = strings.Replace(m.Flags, " uw ", " ", 1)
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
