package memory

import (
	"deltabox/golib/vault/blocks"
)

// Store writes a space's contents. template is a descriptor of the memory of the template that has its slots.
// Of the pages that an earlier space has in the vault, it reads only those that may have changed.
func (s *Space) Store(w *blocks.Writer, template int) (*StoredSpace, error) {
	var old blocks.Ref
	changed := []Range{{0, userEnd}}
	if earlier, since := s.lineage.sinceStored(); earlier != nil {
		stored := earlier.stored.Load()
		if release, held := stored.Hold(); held {
			defer release() // no garbage is collected until the write has its own pin
			old, changed = stored.Pages, since
		}
	}
	tree := w.NewTree()
	for i := range s.regions {
		r := &s.regions[i]
		for _, run := range r.private {
			for _, part := range append(within([]Range{run}, changed), Range{run.End, run.End}) {
				if err := tree.Keep(old, int64(run.Start/pageSize), int64(part.Start/pageSize)); err != nil {
					return nil, err
				}
				if err := r.store(tree, template, part, pagesIn(s.pages, part)); err != nil {
					return nil, err
				}
				run.Start = part.End
			}
		}
	}
	root, err := tree.Finish()
	return &StoredSpace{space: *s, contents: root}, err
}

// store offers the vault a run of private pages: those that are kept, and the slot's between them.
func (r *region) store(tree *blocks.Tree, template int, run Range, kept []page) error {
	put := func(address int, data []byte) error {
		for offset := 0; offset < len(data); offset += pageSize {
			if contents := (*[pageSize]byte)(data[offset:]); !r.isImplied(contents) {
				if err := tree.Put(int64((address+offset)/pageSize), contents[:]); err != nil {
					return err
				}
			}
		}
		return nil
	}
	putSlot := func(span Range) error {
		if r.slot == nil || span.Size() == 0 {
			return nil
		}
		runs := within([]Range{span}, r.slot.private)
		for i := range runs {
			runs[i] = runs[i].shifted(r.slot.shift)
		}
		return r.readPages(template, runs, func(address int, data []byte) error { return put(address-r.slot.shift, data) })
	}
	for _, p := range kept {
		if err := putSlot(Range{run.Start, p.address}); err != nil {
			return err
		}
		if err := put(p.address, p.data[:]); err != nil {
			return err
		}
		run.Start = p.address + pageSize
	}
	return putSlot(run)
}

// StoreWhole writes the contents of a surveyed template that is a fork of one process.
func (s *Space) StoreWhole(w *blocks.Writer, pid, memory int) (*StoredSpace, error) {
	if err := (*Tracker)(nil).Scan(pid, s, nil); err != nil {
		return nil, err
	}
	for i := range s.regions {
		s.regions[i].slot = &slot{region: s.regions[i].bare()}
	}
	return s.Store(w, memory)
}

// Pages gives the tree of its contents.
func (s *StoredSpace) Pages() blocks.Ref { return s.contents }
