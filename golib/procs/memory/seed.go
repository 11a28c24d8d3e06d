package memory

import (
	"cmp"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ptrace"
	"deltabox/golib/vault/blocks"
)

// Seed is a fork of a Lazy's full twins, from before Land. They are the checkpoint's own pages, so a template
// can grow from it that copies few, and shares the rest with the process.
type Seed struct {
	stored  *StoredSpace
	regions []lazyRegion
}

// Seed takes a privileged fork of the process's memory, and drops from it all but the twins.
func (l *Lazy) Seed(fork *ptrace.Task) (*Seed, error) {
	if !l.full.Load() {
		return nil, errCutShort
	}
	kept := []Range{{ptrace.CodeAddress, ptrace.DataEnd}, l.shelter, {userEnd, userEnd}}
	for _, m := range l.stored.space.vdso {
		kept = append(kept, Range{m.Start, m.End})
	}
	slices.SortFunc(kept, func(a, b Range) int { return cmp.Compare(a.Start, b.Start) })
	var b ptrace.Batch
	start := 0
	for _, r := range kept {
		if start < r.Start {
			b.Call("unmap memory", unix.SYS_MUNMAP, start, r.Start-start)
		}
		start = r.End
	}
	return &Seed{l.stored, l.regions}, fork.Run(&b)
}

// Grow leaves the fork as Fill leaves a blank.
func (s *Seed) Grow(r *blocks.Reader, fork *ptrace.Task) error {
	found, err := s.stored.find(r)
	if err != nil {
		return err
	}
	if err := s.checkTwins(fork.ID, found); err != nil {
		return err
	}
	var last ptrace.Batch
	var rest storedPages
	space := s.stored.space
	for i := range s.regions {
		r := &s.regions[i]
		start, end := indexOf(found.pages, r.Start), indexOf(found.pages, r.End)
		rest = storedPages{append(rest.pages, found.pages[:start]...), append(rest.refs, found.refs[:start]...)}
		found = storedPages{found.pages[end:], found.refs[end:]}
		r.moveIn(&last)
	}
	rest = storedPages{append(rest.pages, found.pages...), append(rest.refs, found.refs...)}
	space.setBounds(&last, -1)
	if code := s.stored.VDSO(); code.Size() > 0 {
		last.Call("renew the vDSO", unix.SYS_MADVISE, code.Start, code.Size(), unix.MADV_DONTNEED)
	}
	err = space.remap(fork, &ptrace.Batch{}, func() error {
		return rest.verified(func(pages []page) error { return writePages(fork.ID, pages) })
	}, nil)
	if err != nil {
		return err
	}
	return fork.Run(&last)
}
