package memory

import (
	"golang.org/x/sys/unix"

	"deltabox/golib/sys/procfs"
)

// IsMostlyRewritten guesses that under half of the pages which Keep would read differ from the template's.
func (s *Space) IsMostlyRewritten(pid, template int) bool {
	memory, err := procfs.Open(pid, "mem", unix.O_RDONLY)
	if err != nil {
		return false
	}
	defer unix.Close(memory)
	return areMostlyRewritten(s.regions, reading{pid, memory}, template)
}

func areMostlyRewritten(regions []region, from reading, template int) bool {
	const samples = 32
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
			return false
		}
	}
	return 2*differing < looked
}
