package memory

import (
	"bytes"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
)

// Beyond these, looking costs more than the fork that it might save.
const (
	maxCompared = 4 << 20
	maxUnused   = 2 << 30
)

// Unchanged reports whether a stopped process still has the memory of the template that it last shared all of it with.
// Nothing else may have been forked from it since: a page that is still shared is then one that it has not written.
// ignored is what the kernel itself writes whenever a thread runs.
func Unchanged(pid, template int, maps []procfs.Mapping, resident int64, ignored []Range) bool {
	writable := LayoutOf(maps).writable
	if int64(total(writable)) > resident+maxUnused {
		return false
	}
	c := comparison{ignored: ignored, left: maxCompared}
	for i, of := range [2]int{pid, template} {
		c.pagemaps[i], _ = procfs.Open(of, "pagemap", unix.O_RDONLY)
		defer unix.Close(c.pagemaps[i])
		c.memories[i], _ = procfs.Open(of, "mem", unix.O_RDONLY)
		defer unix.Close(c.memories[i])
	}
	// The stack is highest, and is the likeliest to differ.
	for _, r := range slices.Backward(writable) {
		if !c.same(r) {
			return false
		}
	}
	theirs, err := procfs.ReadMaps(template)
	private := func(all []procfs.Mapping) []procfs.Mapping {
		return slices.DeleteFunc(slices.Clone(all), func(m procfs.Mapping) bool { return !isOrdinary(m) })
	}
	return err == nil && slices.EqualFunc(private(maps), private(theirs), func(a, b procfs.Mapping) bool {
		return a.Start == b.Start && a.End == b.End && a.Prot == b.Prot && a.Offset == b.Offset &&
			(a.Device == b.Device && a.Inode == b.Inode || a.Path == b.Path) // the template may have the saved copy
	})
}

// comparison has the process first, and then the template.
type comparison struct {
	pagemaps, memories [2]int
	ignored            []Range
	left               int
}

func (c *comparison) same(within Range) bool {
	var entries [2][1024]uint64
	var doubtful []Range
	for address := within.Start; address < within.End; {
		count := min(len(entries[0]), (within.End-address)/pageSize)
		if readPagemap(c.pagemaps[0], address, entries[0][:count]) != nil || readPagemap(c.pagemaps[1], address, entries[1][:count]) != nil {
			return false
		}
		for i, ours := range entries[0][:count] {
			if isPrivate(ours) != isPrivate(entries[1][i]) || isPrivate(ours) && ours&(pageExclusive|pageSwapped) != 0 {
				doubtful = extend(doubtful, Range{address, address + pageSize})
			}
			address += pageSize
		}
	}
	return !slices.ContainsFunc(doubtful, c.differs)
}

func (c *comparison) differs(r Range) bool {
	if c.left -= r.Size(); c.left < 0 {
		return true
	}
	chunk, _ := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(chunk)
	for address := r.Start; address < r.End; address += chunkSize / 2 {
		size := min(chunkSize/2, r.End-address)
		sides := [2][]byte{chunk[:size], chunk[size : 2*size]}
		for i, side := range sides {
			if n, _ := unix.Pread(c.memories[i], side, int64(address)); n != size {
				return true
			}
			for _, skipped := range within(c.ignored, []Range{{address, address + size}}) {
				clear(side[skipped.Start-address : skipped.End-address])
			}
		}
		if !bytes.Equal(sides[0], sides[1]) {
			return true
		}
	}
	return false
}
