package memory

import (
	"errors"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
	"deltabox/golib/vault/blocks"
)

var errTwinWritten = errors.New("the process has written to the twin of a region")

// checkTwins compares the twins with the stored pages. They were in the address space of a running process,
// and no sandbox may be able to change a checkpoint. A checksum would be easy to forge.
func (s *Seed) checkTwins(pid int, stored storedPages) error {
	pagemap, err := procfs.Open(pid, "pagemap", unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(pagemap)
	memory, err := procfs.Open(pid, "mem", unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(memory)
	var wanted []page
	for i := range s.regions {
		r := &s.regions[i]
		private, err := privatePages(pagemap, r.twin())
		if err != nil {
			return err
		}
		own := stored.pages[indexOf(stored.pages, r.Start):indexOf(stored.pages, r.End)]
		for _, run := range private {
			for address := run.Start; address < run.End; address += pageSize {
				switch {
				case len(own) > 0 && own[0].address+r.shift == address:
					wanted, own = append(wanted, page{address, own[0].data}), own[1:]
				case r.file == nil: // the rest of a huge page
					wanted = append(wanted, page{address, &zeroPage})
				default:
					return errTwinWritten
				}
			}
		}
		if len(own) > 0 {
			return errTwinWritten
		}
	}
	return storedPages{wanted, make([]blocks.Ref, len(wanted))}.verified(func(pages []page) error { return compareWith(memory, pages) })
}

func compareWith(memory int, pages []page) error {
	chunk, _ := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(chunk)
	for len(pages) > 0 {
		count := 1
		for count < min(len(pages), chunkSize/pageSize) && pages[count].address == pages[0].address+count*pageSize {
			count++
		}
		if n, err := unix.Pread(memory, chunk[:count*pageSize], int64(pages[0].address)); n != count*pageSize {
			return errors.Join(err, unix.EFAULT)
		}
		for i, p := range pages[:count] {
			if *p.data != *(*[pageSize]byte)(chunk[i*pageSize:]) {
				return errTwinWritten
			}
		}
		pages = pages[count:]
	}
	return nil
}
