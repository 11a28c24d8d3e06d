package memory

import (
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
	var b ptrace.Batch
	unmapAllBut(&b, append(spansOf(l.stored.space.vdso), l.shelter))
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
	space, start := s.stored.space, 0
	for i := range s.regions {
		r := &s.regions[i]
		rest.add(found.in(Range{start, r.Start}))
		start = r.End
		r.moveIn(&last)
	}
	rest.add(found.in(Range{start, userEnd}))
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
