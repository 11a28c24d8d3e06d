package memory

import (
	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
)

// LikelyKept guesses, from a sample, how many bytes Keep would leave in the helper.
func (s *Space) LikelyKept(pid, template int) int64 {
	memory, err := procfs.Open(pid, "mem", unix.O_RDONLY)
	if err != nil {
		return s.Pending()
	}
	defer unix.Close(memory)
	unread := float64(s.Pending() - s.KeptBytes())
	return s.KeptBytes() + int64(unread*differingShare(s.regions, reading{pid, memory}, template))
}

// differingShare guesses what part of the pages that are not carried over differs from the template's.
func differingShare(regions []region, from reading, template int) float64 {
	const samples = 64
	unread := 0
	for i := range regions {
		unread += total(regions[i].private) - total(regions[i].carried)
	}
	stride := max(unread/samples&^(pageSize-1), pageSize)
	next, looked, differing := 0, 0, 0
	count := func(pages []page) error {
		differing += len(pages)
		return nil
	}
	for i := range regions {
		r := &regions[i]
		var picked []Range
		for _, run := range without(r.private, r.carried) {
			for ; next < run.Size(); next += stride {
				picked = append(picked, Range{run.Start + next, run.Start + next + pageSize})
			}
			next -= run.Size()
		}
		if looked += len(picked); r.readDiffering(from, template, picked, nil, count) != nil {
			return 1
		}
	}
	return float64(differing) / float64(max(looked, 1))
}
