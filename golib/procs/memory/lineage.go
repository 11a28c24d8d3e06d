package memory

import (
	"sync/atomic"

	"deltabox/golib/vault/blocks"
)

// longestLineage bounds the memory that a line of checkpoints takes for this.
const longestLineage = 64

// lineage says where a space may differ from an earlier one of its process, so that it can be stored as a change to that.
type lineage struct {
	changed []Range
	length  int
	earlier atomic.Pointer[lineage]
	stored  atomic.Pointer[Stored]
}

// Stored is the pages of a space, in the vault.
type Stored struct {
	Pages blocks.Ref
	// Hold keeps them there until release, unless they have gone or may be damaged.
	Hold func() (release func(), held bool)
}

func (s *Space) descendFrom(last *Space) {
	s.lineage = &lineage{}
	if last == nil || last.lineage == nil {
		return
	}
	for i := range s.regions {
		s.lineage.changed = append(s.lineage.changed, without(s.regions[i].private, s.regions[i].unwritten)...)
	}
	s.lineage.earlier.Store(last.lineage)
	if s.lineage.length = last.lineage.length + 1; s.lineage.length >= longestLineage {
		stored, changed := s.lineage.sinceStored()
		s.lineage = &lineage{changed: changed}
		s.lineage.earlier.Store(stored)
	}
}

// sinceStored gives the newest space of the line that has been stored, or nil, and where this one may differ from it.
func (l *lineage) sinceStored() (stored *lineage, changed []Range) {
	for l != nil {
		earlier := l.earlier.Load() // first, since NoteStored ends the line
		if l.stored.Load() != nil {
			return l, joined(changed)
		}
		l, changed = earlier, append(changed, l.changed...)
	}
	return nil, nil
}

// NoteStored lets later spaces of its process be stored as changes to this one. It accepts nil.
func (s *Space) NoteStored(stored *Stored) {
	if s != nil && s.lineage != nil {
		s.lineage.stored.Store(stored)
		s.lineage.earlier.Store(nil)
	}
}
