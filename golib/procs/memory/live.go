package memory

import (
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// LiveMappings is a process's private mappings of files that are open for writing. On Linux, the pages that it
// has not written show what is written to the file. A saved copy never changes, so a restore maps its own file in its place.
type LiveMappings []procfs.Mapping

// Live picks them from a process's maps, after Review.
func (f *Files) Live(maps []procfs.Mapping) (live LiveMappings) {
	for _, m := range maps {
		if p := f.presentAt[placeOf(m)]; isOrdinary(m) && p != nil && p.savedCopy != nil && p.beingWritten {
			m.Path, m.Flags = strings.Clone(p.path), ""
			live = append(live, m)
		}
	}
	return live
}

// Restore makes them again in a stopped process of a restore, which runs on tree.
func (live LiveMappings) Restore(t *ptrace.Task, tree Tree) error {
	move, opened := &Move{advised: true}, map[string]*file{}
	for _, m := range live {
		if opened[m.Path] == nil {
			fd, _, err := openMapped(tree, []string{m.Path}, unix.O_RDONLY|unix.O_NONBLOCK)
			if err != nil {
				return err
			}
			defer unix.Close(fd)
			opened[m.Path] = &file{fd: fd}
		}
		move.regions = append(move.regions, region{Mapping: m, file: opened[m.Path]})
	}
	return move.orNil().Apply(t)
}
