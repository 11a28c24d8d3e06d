package memory

import "deltabox/golib/sys/userfault"

// pageScan is for the pages that exist: the mark of any other would look like a page in swap.
type pageScan struct {
	flags int // of a userfault.Scan
	// skipFiles leaves out the pages of files, which costs a look at each page.
	skipFiles bool
	// unmarked asks instead for each entry of a page table that has no mark, which the kernel finds five times as fast.
	unmarked bool
}

func (p pageScan) run(pagemap int, span Range, each func(run Range, categories int)) error {
	scan := userfault.Scan{Flags: p.flags, AnyOf: userfault.Present | userfault.Swapped, Reported: userfault.Written | userfault.Swapped}
	if p.skipFiles {
		scan.Inverted, scan.All = userfault.OfFile, userfault.OfFile
	}
	if p.unmarked {
		scan.All, scan.AnyOf, scan.Reported = userfault.Written, 0, userfault.Written
	}
	return scan.Run(pagemap, span.Start, span.End, func(start, end, categories int) { each(Range{start, end}, categories) })
}
