package memory

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/vault/blocks"
)

var errCutShort = errors.New("the copying of its memory was cut short")

// Copier gives the work of filling the twins in a process, for any number of goroutines to share. Each calls it once,
// and it returns when nothing is left to start on, or once stop is set. It verifies every page again on its way.
func (l *Lazy) Copier(pid int, stop *atomic.Bool) func() error {
	var next, copied atomic.Int64
	find := sync.OnceValues(func() (stretches []storedPages, err error) {
		err = blocks.CatchFaults(func() error {
			found, err := l.stored.find(l.reader)
			stretches = slices.Collect(found.stretches)
			return err
		})
		return stretches, err
	})
	return func() error {
		stretches, err := find()
		for err == nil && !stop.Load() {
			at := int(next.Add(1)) - 1
			if at >= len(stretches) {
				break
			}
			err = blocks.CatchFaults(func() error { return l.copy(pid, stretches[at]) })
			if err == nil && int(copied.Add(1)) == len(stretches) {
				l.full.Store(true)
			}
		}
		if fault.Is(err, fault.CorruptCheckpoint) {
			l.proof.Withdraw()
		}
		return err
	}
}

func (l *Lazy) copy(pid int, stretch storedPages) error {
	if err := stretch.verify(); err != nil {
		return err
	}
	twins := make([]page, 0, len(stretch.pages))
	for i := range l.regions {
		r := &l.regions[i]
		for _, p := range stretch.pages[indexOf(stretch.pages, r.Start):indexOf(stretch.pages, r.End)] {
			twins = append(twins, page{p.address + r.shift, p.data})
		}
	}
	return writePages(pid, twins)
}

// Land puts the filled twins in the place of the vault's files, with what the process has written meanwhile.
// Everything that shares its memory must be stopped.
func (l *Lazy) Land(leader *ptrace.Task) error {
	if !l.full.Load() {
		return errCutShort
	}
	pagemap, err := procfs.Open(leader.ID, "pagemap", unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(pagemap)
	memory, err := procfs.Open(leader.ID, "mem", unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(memory)
	var b ptrace.Batch
	for i := range l.regions {
		r := &l.regions[i]
		written, err := privatePages(pagemap, Range{r.Start, r.End})
		if err == nil {
			err = l.carryOver(leader.ID, memory, r, written)
		}
		if err != nil {
			return err
		}
		r.moveIn(&b)
	}
	if err := leader.Run(&b); err != nil {
		return err
	}
	const resetPeak = "5" // it has counted the regions twice
	_ = procfs.Write(leader.ID, "clear_refs", resetPeak)
	return nil
}

func (r *lazyRegion) moveIn(b *ptrace.Batch) {
	b.Call("move memory into place", unix.SYS_MREMAP, r.twin().Start, r.Size(), r.Size(), unix.MREMAP_MAYMOVE|unix.MREMAP_FIXED, r.Start)
	if r.Prot != unix.PROT_READ|unix.PROT_WRITE {
		b.Call("protect memory", unix.SYS_MPROTECT, r.Start, r.Size(), r.Prot)
	}
}

// carryOver copies pages of a region to its twin.
func (l *Lazy) carryOver(pid, memory int, r *lazyRegion, written []Range) error {
	buffer, pages := make([]byte, min(total(written), hugePageSize)), []page(nil)
	used := 0
	for _, run := range written {
		for run.Start < run.End {
			data := buffer[used:min(used+run.Size(), len(buffer))]
			if n, err := unix.Pread(memory, data, int64(run.Start)); n != len(data) {
				return fmt.Errorf("read memory at %#x: %w", run.Start, errors.Join(err, unix.EFAULT))
			}
			for contents := range slices.Chunk(data, pageSize) {
				// Where the process has only read a gap, the twin needs no page.
				if contents := (*[pageSize]byte)(contents); *contents != zeroPage || r.file != nil || l.isStored(run.Start) {
					pages = append(pages, page{run.Start + r.shift, contents})
				}
				run.Start += pageSize
			}
			if used += len(data); used == len(buffer) {
				if err := writePages(pid, pages); err != nil {
					return err
				}
				used, pages = 0, pages[:0]
			}
		}
	}
	return writePages(pid, pages)
}

func (l *Lazy) isStored(address int) bool {
	extents := l.proof.Extents
	at, _ := slices.BinarySearchFunc(extents, address, func(e blocks.Extent, address int) int { return rangeOf(e).End - 1 - address })
	return at < len(extents) && rangeOf(extents[at]).Start <= address
}

// Recheck verifies the pages again if the vault's files have been changed from outside: the process may have seen that.
func (l *Lazy) Recheck(v *blocks.Vault) error {
	if l.IsSound() {
		return nil
	}
	return v.Read(func(r *blocks.Reader) error {
		_, err := r.Prove(l.stored.contents)
		return err
	})
}
